"""A person who saves, deletes, commits and switches branches, and tells the oracle."""

from itertools import count

from support.machine.work.oracle import Claim
from support.machine.work.place import PATHS

_FILLER = b"one\ntwo\nthree\nfour\nfive\n"
"""Keeps a file's top and its end far enough apart to be merged."""


class Person:
    def __init__(self, place, oracle, random, note):
        self._place, self._oracle, self._random, self._note = place, oracle, random, note
        self._numbers = count(1)

    def set_up(self):
        """Two branches that differ, and work that is in neither."""
        (self._place.root / ".gitignore").write_text("*.local\nnode_modules\n")
        self._place.git("init", "--initial-branch", "one")
        for path in PATHS:
            self._save(path)
        self._commit()
        self._place.git("switch", "--create", "two")
        self._save(PATHS[0])
        self._commit()
        for path in PATHS[1:3]:
            self._save(path)

    def act(self, moment, near=()):
        """`near` are the files that an agent has just written, which they are drawn to."""
        path = self._random.choice(near if near and self._random.random() < 0.5 else PATHS)
        [deed] = self._random.choices(["saves", "deletes", "commits", "switches"], [8, 1, 1, 1])
        self._note(f"person {deed}", path if deed in ("saves", "deletes") else "")
        self._note(f"person acts in: {moment}")
        self._place.make_room()
        match deed:
            case "saves":
                self._save(path)
            case "deletes":
                self._delete(path)
            case "commits":
                self._commit()
            case "switches":
                self._switch()

    def _save(self, path):
        line = f"person {path} {next(self._numbers)}".encode()
        old, file = self._place.read(path) or _FILLER, self._place.root / path
        new = self._random.choice([line + b"\n" + old, old + line + b"\n", line + b"\n" + _FILLER])
        self._oracle.replacing(path)
        file.parent.mkdir(exist_ok=True)
        if self._random.random() < 0.5:
            file.write_bytes(new)
        else:  # As many editors do.
            (draft := file.with_suffix(".swap")).write_bytes(new)
            draft.replace(file)
        self._oracle.saved(path, line)

    def _delete(self, path):
        if self._place.read(path) is not None:
            self._oracle.replacing(path)
            (self._place.root / path).unlink()
            self._oracle.deleted(path)

    def _commit(self):
        self._place.git("add", "--all")
        self._place.git("commit", "--message", "Work")

    def _switch(self):
        before = self._place.files()
        if self._place.git("switch", "-").returncode:
            self._commit()
            self._place.git("switch", "-")
        after = self._place.files()
        for path in (path for path in PATHS if before.get(path) != after.get(path)):
            self._oracle.claims.pop(path, None)
            lines = set(after.get(path, b"").splitlines()) - set(before.get(path, b"").splitlines())
            if own := [line for line in lines if line.startswith(f"person {path} ".encode())]:
                self._oracle.claims[path] = Claim(max(own))
