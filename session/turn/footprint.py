"""Finding out what the tool policy has to know about a call. All of this reads the disk."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ...core.command_line import words_of
from ...core.consent.tool_policy import FILE_KINDS, CallTarget, ToolCall
from ...privacy import Privacy
from ...privacy.scan import survey
from ...privacy.view import View
from ...workspace.paths import Place, locate


class Footprint:
    """The places that a call touches, as things stand now."""

    def __init__(self, root: Path, privacy: Privacy, call: ToolCall) -> None:
        self._root, self._privacy = root, privacy
        self.problem = ""
        """Why one of the call's paths leads nowhere."""
        self.named = self._locate(call.paths)
        self.attached = self._locate(call.attached)
        # A program may tidy a path's text first, and "link/.." then leads somewhere else.
        tidy = (os.path.normpath(path.strip()) for path in call.paths)
        tidied = self._locate(tidy) if call.runner == "engine" else self.named
        is_one_place = [at.path for at in tidied] == [at.path for at in self.named]
        self.is_clear = is_one_place and not self.problem
        self.places = [*self.named, *tidied, *self.attached]

        texts = [at for at in self.places if call.kind in FILE_KINDS and not _is_folder(at.path)]
        self.files = {name for at in texts for name in (at.name, at.known_as(privacy))}
        """The files whose text is in the call or its result, under each of their names."""
        read = {at.path for at in texts if call.kind == "read" and os.path.isfile(at.path)}  # noqa: PTH113
        self.size = sum(path.stat().st_size for path in read)
        """The bytes in the call's result, as far as that can be told beforehand."""

    def targets(self, command: str, approved: Collection[Path]) -> tuple[CallTarget, ...]:
        """The call's places, and the files that the words of `command` name, as targets."""
        places = list(self.places)
        for word in words_of(command):
            with suppress(ValueError, OSError):
                if os.path.lexists(self._root / os.path.expanduser(word)):  # noqa: PTH111
                    places.append(locate(self._root, word))
        return tuple(self._target(at, at.known_as(self._privacy), approved) for at in places)

    def within(
        self, targets: Iterable[CallTarget], view: View, copy: Path | None, *, reads: bool
    ) -> tuple[CallTarget, ...]:
        """The targets, marked by whether the view, or the `copy` of it, holds them."""

        def judged(target: CallTarget) -> CallTarget:
            path = Path(target.path)
            if view.is_added(path):
                return replace(target, is_approved=target.is_approved or reads)
            name = f"{path}{'/' if _is_folder(path) else ''}".removeprefix(f"{self._root}/")
            if not (reads or copy) and target.zone == "inside" and view.revealed_by({name: None}):
                target = replace(target, zone="protected")
            is_in_copy = copy and target.zone != "outside" and os.path.lexists(copy / name)
            is_beyond = target.zone != "outside" and not view.covers(name)
            is_free = not os.path.lexists(path) and (reads or not is_beyond)
            if is_in_copy or view.holds(name) or is_free:
                return target
            size = path.stat().st_size if os.path.isfile(path) else None  # noqa: PTH113
            is_beyond &= view.holds_if_whole(name)
            target = replace(target, is_check_output=name in view.held_back)
            return replace(target, is_unseen=True, is_beyond=is_beyond, size=size)

        view.refresh()
        return tuple(map(judged, targets))

    def with_skills(self, targets: Iterable[CallTarget]) -> tuple[CallTarget, ...]:
        """The targets of a local agent's read, which needs no yes in a skill's folder."""

        def is_lent(target: CallTarget) -> bool:
            is_closed = target.is_private or target.is_hidden
            return f"{target.path}/".startswith(self._privacy.skills) and not is_closed

        return tuple(replace(each, is_approved=True) if is_lent(each) else each for each in targets)

    def attached_targets(self) -> tuple[CallTarget, ...]:
        return tuple(self._target(at, at.alias, ()) for at in self.attached)

    def exposed(self, *, off_machine: bool) -> tuple[str, ...]:
        """The files that a search of these places would open, though the agent may not see them."""
        privacy = self._privacy

        def is_kept(path: str) -> bool:
            if off_machine:
                return privacy.is_private(path)
            return privacy.is_guarded(path) or privacy.is_barred(path)

        found: set[Path] = set()
        for top in filter(_is_folder, {at.path for at in self.places}):
            found.update(survey(top, lambda name, top=top: is_kept(f"{top}/{name}")).private)
        opened = (path for path in found if os.path.isfile(path) or _is_folder(path))  # noqa: PTH113
        return tuple(sorted(str(path).removeprefix(f"{self._root}/") for path in opened))

    def _locate(self, paths: Iterable[str]) -> list[Place]:
        places: list[Place] = []
        for path in paths:
            try:
                places.append(locate(self._root, path))
            except (ValueError, OSError) as error:
                self.problem = str(error)
        return places

    def _target(self, place: Place, name: str, approved: Collection[Path]) -> CallTarget:
        end = "/" if _is_folder(place.path) else ""
        names = (f"{self._root / each}{end}" for each in (place.alias, place.name))
        is_protected = place.zone == "inside" and self._privacy.is_protected(place.name)
        return CallTarget(
            path=str(place.path),
            name=name,
            zone="protected" if is_protected else place.zone,
            is_private=any(map(self._privacy.is_private, names)),
            is_hidden=self._privacy.is_guarded(str(place.path)),
            is_barred=any(map(self._privacy.is_barred, (place.alias, place.name))),
            folder=_rememberable_folder(place.path),
            is_approved=place.path in approved,
        )


def _rememberable_folder(path: Path) -> str:
    folder = path if _is_folder(path) else path.parent
    return "" if Path.home().is_relative_to(folder) else str(folder)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir can raise)
