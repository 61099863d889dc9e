"""Reading expenses and adding them up."""

import csv
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from .money import parse_amount


@dataclass
class Expense:
    day: date
    category: str
    cents: int
    note: str


def load(path):
    expenses = []
    for row in csv.DictReader(Path(path).read_text().splitlines()):
        day = date.fromisoformat(row["date"])
        expenses.append(Expense(day, row["category"], parse_amount(row["amount"]), row["note"]))
    return expenses


def total(expenses):
    return sum(expense.cents for expense in expenses)


def by_category(expenses):
    totals = {}
    for expense in expenses:
        totals[expense.category] = totals.get(expense.category, 0) + expense.cents
    return totals
