"""`sayso demo`."""


def demo() -> None:
    """Take a tour in a scratch project. Needs no model, account or network."""
    from ..tools.demo import run_demo

    run_demo()
