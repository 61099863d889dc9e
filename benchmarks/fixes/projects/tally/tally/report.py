"""Expenses as text."""

from .ledger import by_category
from .money import fmt

NOTE_WIDTH = 24


def listing(expenses):
    lines = []
    for expense in expenses:
        note = expense.note[:NOTE_WIDTH]
        lines.append(f"{expense.day}  {expense.category:<8}{fmt(expense.cents):>10}  {note}")
    return "\n".join(lines)


def summary(expenses, budgets):
    lines = []
    for category, cents in sorted(by_category(expenses).items()):
        is_over = category in budgets and cents > budgets[category] * 100
        lines.append(f"{category}: {fmt(cents)}" + (" (over budget)" if is_over else ""))
    return "\n".join(lines)
