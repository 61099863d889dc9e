"""`sayso replay`: the audit commands."""

import typer

from . import accounts, explaining, exporting, verifying, viewing

app = typer.Typer(help="See what happened and why, offline.", rich_markup_mode=None)
app.command("list")(viewing.list_sessions)
app.command()(viewing.show)
app.command()(explaining.why)
app.command()(explaining.whatif)
app.command()(accounts.ledger)
app.command()(accounts.stats)
app.command()(verifying.verify)
app.command()(exporting.export)


@app.callback()
def start(context: typer.Context) -> None:
    from ...tools.replay.progress import showing_progress

    context.with_resource(showing_progress())
