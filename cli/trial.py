"""`sayso trial`: agents against the repository's own past bugs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..events import SaysoError
from .output import INTERRUPTED, print_result


def trial(
    count: Annotated[int, typer.Option(min=1, help="How many bugs to find, newest first.")] = 10,
    check: Annotated[
        str | None, typer.Option(help="The test command. {tests} stands for a fix's test files.")
    ] = None,
    agent: Annotated[
        list[str] | None, typer.Option(help="An agent to try, in place of the primary. Repeatable.")
    ] = None,
    limit: Annotated[float, typer.Option(help="The seconds that an agent gets for a bug.")] = 300,
    only_list: Annotated[
        bool, typer.Option("--list", help="List the bugs, and run no agent.")
    ] = False,
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object. Never asks.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the results as a web page.")
    ] = None,
) -> None:
    """See what a model fixes, of this repository's own past bugs.

    Each bug is laid out in a temporary folder, so your files and git history stay as they are.
    """
    if not limit > 0:
        raise SaysoError("--limit must be more than 0 seconds.")
    if check is not None and not check.strip():
        raise SaysoError("The check is empty.")
    if html and (html.is_dir() or not html.parent.is_dir()):
        raise SaysoError(f"Cannot write {html}. Give --html a file in a folder that exists.")

    import anyio

    from ..config import find_home
    from ..tools.trial.report import report_page, report_text
    from ..tools.trial.trial import Trial, TrialOptions

    asks = sys.stdin.isatty() and not json
    options = TrialOptions(
        count=count, check=check, agents=agent or (), limit_s=limit, only_lists=only_list, asks=asks
    )
    planned = Trial(find_home(), Path.cwd(), options)
    if asks and not (agent or only_list):
        from .setup import offer_model

        offer_model(find_home(), Path.cwd())
    report = anyio.run(planned.run)
    print_result(report, report_text, json=json)
    if html:
        html.write_text(report_page(report), "utf-8", "backslashreplace")
    raise typer.Exit(INTERRUPTED if report.interrupted else 0)
