"""`sayso replay`: the audit commands."""

import typer

from . import accounts, explain, export, verify, view

app = typer.Typer(help="See what happened and why, offline.", rich_markup_mode=None)
app.command("list")(view.list_sessions)
app.command()(view.show)
app.command()(explain.why)
app.command()(explain.whatif)
app.command()(accounts.ledger)
app.command()(accounts.stats)
app.command()(verify.verify)
app.command()(export.export)


@app.callback()
def start(context: typer.Context) -> None:
    from ...tools.replay.progress import showing_progress

    context.with_resource(showing_progress())
