"""`sayso init`: setting things up."""

import typer

app = typer.Typer(help="Set sayso up.", rich_markup_mode=None)
