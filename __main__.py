"""The entry point of the `sayso` command."""

import gc


def main() -> None:
    gc.set_threshold(200_000)  # Start-up is mostly imports: many objects, and no garbage.
    try:
        from .cli.main import main as run_command

        run_command()
    except KeyboardInterrupt:  # It came before the command could report it.
        raise SystemExit(130) from None
    finally:
        gc.freeze()  # Or Python would collect every module as it exits.


if __name__ == "__main__":
    main()
