from tally.cli import main
from tally.money import parse_amount


def test_amounts_become_cents():
    assert parse_amount("$1,200.50") == 120050


def test_listing_ends_with_the_total(capsys):
    main([])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "2025-03-01  food        $42.10  Groceries"
    assert lines[7:] == ["Total: $441.84"]


def test_summary_marks_what_is_over_budget(capsys):
    main(["--summary"])
    lines = capsys.readouterr().out.splitlines()
    assert lines == ["books: $27.99", "food: $112.85", "travel: $301.00 (over budget)"]
