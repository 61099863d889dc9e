"""What the person is owed. It imports nothing from sayso, and reads no log.

Every save brings a line that no other has. Two things are held against the disk:

- No save is touched. Its line stays in its file until an agent is told to write there, or until
  the person asks for an undo of a file that sayso has named to them. So does a deletion stay.
- No version is lost. Its very bytes are on disk, in git, or to be had from `sayso saved`, unless
  the person replaced them.
"""

from dataclasses import dataclass

from support.machine.work.place import PATHS


@dataclass
class Claim:
    line: bytes | None
    """None for a file that the person deleted."""
    is_named: bool = False

    def is_met(self, content):
        if content is None or self.line is None:
            return content is self.line
        return self.line in content.splitlines()


class Oracle:
    def __init__(self, place, counts):
        self._place, self._counts = place, counts
        self._versions = {}
        self.claims = {}
        self._removed_by_others = set()

    def replacing(self, path):
        """The person is about to write over a file, or to delete it."""
        self._versions.pop(self._place.read(path), None)
        self.claims.pop(path, None)

    def saved(self, path, line):
        self._versions[self._place.read(path)] = path
        self.claims[path] = Claim(line)

    def deleted(self, path):
        """Taking back an agent's deletion brings a file back, whatever came and went since."""
        if path not in self._removed_by_others:
            self.claims[path] = Claim(None)

    def exposed(self, paths):
        """An agent is about to write these."""
        for path in paths:
            self.claims.pop(path, None)

    def named(self, paths):
        for path in self.claims.keys() & paths:
            self.claims[path].is_named = True

    def require_untouched(self, *, is_undo=False):
        self._removed_by_others |= {*PATHS} - {*self._place.files(), *self.claims}
        for path, claim in [*self.claims.items()]:
            content = self._place.read(path)
            if is_undo and claim.is_named and not claim.is_met(content):
                self._counts["named, then taken back by an undo"] += 1
                del self.claims[path]
            else:
                assert claim.is_met(content), f"sayso touched {path}: {claim} is now {content}"

    def require_nothing_lost(self):
        on_disk = self._place.files().values()
        for content, path in self._versions.items():
            if content in on_disk:
                self._counts["version: on disk"] += 1
            elif self._is_in_git(content):
                self._counts["version: in git"] += 1
            else:
                assert content in self._saved(path, len(content)), f"sayso lost {path}: {content}"
                self._counts["version: from sayso saved"] += 1

    def _is_in_git(self, content):
        name = self._place.git("hash-object", "--stdin", input=content).stdout.strip()
        return name in self._place.git("rev-list", "--objects", "--all").stdout

    def _saved(self, path, size):
        """Each costs a process, so those that are listed with the right size come first."""
        rows = [row.split() for row in self._place.sayso("saved", path).stdout.splitlines()]
        for number, *_ in sorted(rows, key=lambda row: b"%d" % size not in row[1:]):
            yield self._place.sayso("saved", path, number.decode()).stdout
