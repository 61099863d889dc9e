"""The one exception that is meant for users."""


class SaysoError(Exception):
    """A failure whose message gives the cause and the next step. It needs no traceback."""
