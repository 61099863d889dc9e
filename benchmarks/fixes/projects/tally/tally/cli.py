"""The command line."""

import argparse
import tomllib
from pathlib import Path

from .ledger import load, total
from .money import fmt
from .report import listing, summary


def main(argv=None):
    settings = tomllib.loads(Path("settings.toml").read_text())
    parser = argparse.ArgumentParser(prog="tally")
    parser.add_argument("--file", default=settings["file"], help="the CSV file to read")
    parser.add_argument("--summary", action="store_true", help="show each category's total")
    args = parser.parse_args(argv)

    expenses = load(args.file)
    if args.summary:
        print(summary(expenses, settings["budgets"]))
    else:
        print(listing(expenses))
        print(f"Total: {fmt(total(expenses))}")
