"""`sayso init`: setting things up."""

from functools import partial
from typing import Annotated

import typer

app = typer.Typer(help="Set sayso up.", rich_markup_mode=None)


@app.command()
def telegram(
    token_env: Annotated[
        str | None,
        typer.Option(help="The variable that holds the bot's token, if not SAYSO_TELEGRAM_TOKEN."),
    ] = None,
    api_url: Annotated[
        str | None, typer.Option(help="A Bot API server other than Telegram's own.")
    ] = None,
) -> None:
    """Pair your Telegram account with your bot, by a one-time code."""
    import anyio

    from ..config import find_home
    from ..surfaces.telegram.pairing import pair

    tell = partial(print, flush=True)
    anyio.run(lambda: pair(find_home(), tell, api_url=api_url, token_env=token_env))
