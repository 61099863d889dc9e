"""The `sayso` command. Its start-up is mostly imports, which make many objects and no garbage."""

import gc


def main() -> None:
    gc.set_threshold(50_000)
    from .cli.main import main as run_command

    try:
        run_command()
    finally:
        gc.freeze()  # Or Python would collect every module as it exits.


if __name__ == "__main__":
    main()
