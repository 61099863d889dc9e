"""For surfaces that can only append: squaring a streamed message with the whole one."""


def remainder(streamed: str, whole: str) -> str:
    """What is left to show of a message. If pieces were lost on the way, that is all of it."""
    shown, whole = streamed.strip(), whole.strip()
    # What was streamed can have more: repeats after the message, or reasoning before it.
    if shown.startswith(whole) or shown.endswith(whole):
        return ""
    return whole[len(shown) :] if whole.startswith(shown) else f"\n{whole}"
