"""Amounts are whole cents, so that sums are exact."""

from decimal import Decimal


def parse_amount(text):
    """Turn text such as "$1,200.50" into cents."""
    return int(Decimal(text.strip().lstrip("$").replace(",", "")) * 100)


def fmt(cents):
    return f"${cents / 100:,.2f}"
