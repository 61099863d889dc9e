"""Giving files back the line ends and the BOM that a program's editing drops, as aider's does."""

from codecs import BOM_UTF8

from msgspec.structs import replace

from ...events import FileChange
from ...textfile import Document
from ..diff import is_binary
from ..history.changes import text_of
from ..history.store import Store


def in_old_style(edit: FileChange, store: Store) -> FileChange:
    old, new = text_of(edit.before, store), text_of(edit.after, store)
    if not (edit.after and old and new) or is_binary(old) or is_binary(new):
        return edit
    # Latin-1 gives each byte back as it was, whatever the file's encoding is.
    before, after = (text.removeprefix(BOM_UTF8).decode("latin-1") for text in (old, new))
    bom = BOM_UTF8 if old.startswith(BOM_UTF8) else b""
    data = bom + Document(before).styled(after).encode("latin-1")
    state = replace(edit.after, blob=store.save(data), size=len(data))
    store.keep([state])
    return replace(edit, after=state)
