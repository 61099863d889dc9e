"""Withholding private text from all that leaves the machine.

There are three nets. A private file's text is dropped wherever its origin is known. The lines and
values of private files are replaced wherever else they turn up, as when a model quotes one. And
what the scanner finds is replaced in any text: by a stand-in if it is from a visible file, so that
the file can still be edited.
"""

import os
import re
from collections.abc import Callable, Container, Mapping
from itertools import islice
from typing import Any, Final, assert_never, cast

import msgspec
from msgspec.structs import replace

from ..core.check.suspects import Suspects
from ..core.handoff.brief import INSTRUCTIONS_FROM, Attachment, Brief, within_budget
from ..core.line_numbers import without_numbers
from ..events import Asked, Changed, CheckFinished, Entry, Said, Tried, Used
from ..patterns import regex
from ..tree import stamp_of
from .hidden_text import HiddenText
from .machine import visible_environ
from .masks import Masks, replaced
from .scanner import FoundSecret
from .secrets import Secrets, fingerprints, start_of
from .view import View

_LOG: Final = regex(r"\.log$|(^|/)logs?/")
_FILE_BYTES: Final = 64_000
_ALL_BYTES: Final = 2_000_000
_MAX_FILES: Final = 20_000
_SHORTEST_VALUE: Final = 12

MARK: Final = "[withheld"
PRIVATE_TEXT: Final = f"{MARK}: private file]"
FROM_A_PROGRAM: Final = "[From a program on the user's machine:"
"""Marks a prompt that holds a hook's or a command's output, beside what the person wrote."""

_GIT_DIFF: Final = regex(
    r'^(?P<head>diff --(?:git "?\w/|cc )(?P<old>.+?)"?(?: "?\w/(?P<new>.+?)"?)?\n)'
    r"(?:(?!diff )[a-z].*\n){0,6}?--- .*\n(?:[-+ @\\].*\n?|\n(?=[-+ @]))*",
    re.MULTILINE,
)


def from_a_program(text: str) -> str:
    return f"{FROM_A_PROGRAM} {text}]"


class Redactor:
    """Withholds from one attempt's texts, and keeps the list of what it withheld.

    `keys` maps more texts to look for to the names that they are reported by.
    """

    def __init__(
        self,
        secrets: Secrets,
        keys: Mapping[str, str],
        masks: Masks | None = None,
        unseen: "Unseen | None" = None,
    ) -> None:
        self._masks, self._unseen = masks or Masks(), unseen
        self.withheld: set[str] = set()
        self._secrets, self._privacy, self._keys = secrets, secrets.privacy, keys
        self._patterns = secrets.privacy.patterns

    @property
    def is_stale(self) -> bool:
        """Whether the private lists have changed, so that text let through may be private now."""
        return self._patterns != self._privacy.patterns

    def brief(self, brief: Brief, budget: int | None) -> Brief:
        if self._is_narrow:
            brief = self._within_bounds(brief)
        evidence = (each for each in brief.evidence if self._in_view((each.path,)))
        cleaned = replace(
            brief,
            prompt=self.prompt(brief.prompt),
            tried=tuple(map(self._tried, brief.tried)),
            check=brief.check and self.check(brief.check),
            advice=brief.advice and replace(brief.advice, text=self.text(brief.advice.text)),
            instructions=tuple(
                self._attachment(e) for e in brief.instructions if not e.is_personal
            ),
            briefing="",
            attached=tuple(map(self._attachment, brief.attached)),
            evidence=tuple(
                replace(e, text=self.text(e.text, e.path), note=self._local_output(e.note))
                for e in evidence
            ),
            suspects=Suspects(),
            tools=tuple(replace(t, description=self.text(t.description)) for t in brief.tools),
            images=tuple(image for image in brief.images if self._public((image.name,))),
        )
        if budget is None:
            cleaned = replace(cleaned, history=tuple(map(self.entry, brief.history)))
        else:
            cleaned = within_budget(cleaned, budget, self.entry)
        return replace(cleaned, withheld=tuple(sorted({*brief.withheld, *self.withheld})))

    def prompt(self, text: str) -> str:
        return self._local_output(text) if FROM_A_PROGRAM in text else self.text(text)

    @property
    def _is_narrow(self) -> bool:
        return bool(self._unseen and self._unseen.view.only)

    def _within_bounds(self, brief: Brief) -> Brief:
        """A brief less what other agents said and ran, which can tell of any file in any words."""
        prompts = (entry for entry in brief.history if isinstance(entry, Asked))
        advice = brief.advice

        def seen(files: tuple[Attachment, ...]) -> tuple[Attachment, ...]:
            return tuple(each for each in files if self._in_view((each.path,)))

        return replace(
            brief,
            history=tuple(Asked(self._local_output(each.text)) for each in prompts),
            tried=tuple(replace(each, steps=(), reply="", failure="") for each in brief.tried),
            advice=advice and replace(advice, text=self._local_output(advice.text)),
            attached=seen(brief.attached),
            instructions=seen(brief.instructions),
            listing="\n".join(filter(self._holds, brief.listing.split("\n"))),
        )

    def _holds(self, path: str) -> bool:
        return not self._unseen or self._unseen.view.holds(path)

    def check(self, check: CheckFinished) -> CheckFinished:
        command, output = self.text(check.command), self._local_output(check.output)
        return replace(check, command=command, output=output)

    def text(self, text: str, path: str = "") -> str:
        """Withhold the secrets in a text. Those from the visible file `path` get stand-ins."""
        text = _GIT_DIFF.sub(self._file_in_diff, text.replace("\0", ""))  # As in raw UTF-16.
        data = text.encode(errors="surrogatepass")
        # All are found before any is replaced, which could cut another past recognition.
        private = {
            FoundSecret(*at.span(), name)
            for value, name in {**self._secrets.find(text), **self._keys}.items()
            for at in re.finditer(re.escape(value.encode(errors="surrogatepass")), data)
        }

        def replacement(group: list[FoundSecret]) -> bytes:
            first = group[0]
            self.withheld.update({first.kind}, (each.kind for each in group if each in private))
            is_of_a_file = path or self._masks.knows(data[first.start : first.end])
            if is_of_a_file and private.isdisjoint(group):
                return self._masks.stand_in(data, group, path)
            return (f"{MARK}]" if first in private else f"{MARK}: {first.kind}]").encode()

        found = [*private, *self._masks.find(data)]
        return replaced(data, found, replacement).decode(errors="surrogatepass")

    def entry(self, entry: Entry) -> Entry:
        match entry:
            case Asked():
                return Asked(self.prompt(entry.text))
            case Said():
                return Said(self._local_output(entry.text))
            case Used():
                if entry.tool == "read_file":  # Numbers would hide a secret of several lines.
                    entry = replace(entry, output=without_numbers(entry.output))
                used = self.used(entry)
                # A folder's instructions can follow any result, which does not make it a file's.
                if any(f"{INSTRUCTIONS_FROM}{name}]" not in entry.output for name in entry.files):
                    own, mark, notes = used.output.partition(FROM_A_PROGRAM)
                    return replace(used, output=own + mark + self._local_output(notes))
                subject, output = map(self._local_output, (used.subject, used.output))
                arguments = _cleaned_json(used.arguments, self._local_output)
                return replace(used, subject=subject, arguments=arguments, output=output)
            case Tried():
                return self._tried(entry)
            case Changed(agent, diff, files):
                return Changed(agent, self._diff(diff, files), self._public(files))
            case _:
                assert_never(entry)

    def used(self, used: Used) -> Used:
        subject = self.text(used.subject)
        if (files := self._in_view(used.files)) != used.files:
            arguments = msgspec.json.encode({"path": subject}).decode()
            output, files = PRIVATE_TEXT, ()
        else:
            output = self.text(used.output, ", ".join(files[:3]))
            arguments = _cleaned_json(used.arguments, self.text)
        return replace(used, subject=subject, arguments=arguments, output=output, files=files)

    def is_clean(self, fields: Mapping[str, Any]) -> bool:
        """Whether an event's content names no private file, and holds nothing to withhold."""
        paths = (*fields.get("files", ()), *(each["path"] for each in fields.get("changes", ())))
        names_private = any(map(self._privacy.is_private, paths))
        return not names_private and _cleaned(fields, self.text) == fields

    def _in_view(self, files: tuple[str, ...]) -> tuple[str, ...]:
        public = self._public(files)
        seen = tuple(filter(self._holds, public))
        self.withheld.update({*public} - {*seen})
        return seen

    def _local_output(self, output: str) -> str:
        """Clean the output of a program that ran outside the view, of ignored files' text too."""
        output = self.text(output)
        found = self._unseen.find(output) if self._unseen else {}
        self.withheld.update(found.values())
        for value in sorted(found, key=len, reverse=True):
            output = output.replace(value, f"{MARK}]")
        return output

    def _tried(self, tried: Tried) -> Tried:
        return replace(
            tried,
            reason=self._local_output(tried.reason),
            steps=tuple(map(self._local_output, tried.steps)),
            reply=self._local_output(tried.reply),
            diff=self._diff(tried.diff, tried.files),
            check_output=self._local_output(tried.check_output),
            files=(self._in_view if self._is_narrow else self._public)(tried.files),
            failure=self._local_output(tried.failure),
        )

    def _diff(self, diff: str, files: tuple[str, ...]) -> str:
        if self._public(files) != files:
            # A file's own lines can pass for a diff's headers, so none of it is picked apart.
            return f"{MARK}: these edits touch a private file]"
        if self._is_narrow and self._in_view(files) != files:
            return f"{MARK}: these edits touch a file that you were not given]"
        return self.text(diff)

    def _file_in_diff(self, diff: re.Match[str]) -> str:
        names = diff["old"], diff["new"] or diff["old"]
        return diff[0] if self._public(names) == names else f"{diff['head']}{PRIVATE_TEXT}\n"

    def _attachment(self, attachment: Attachment) -> Attachment:
        if not self._public((attachment.path,)):
            return Attachment(attachment.path, PRIVATE_TEXT)
        return Attachment(attachment.path, self.text(attachment.text, attachment.path))

    def _public(self, files: tuple[str, ...]) -> tuple[str, ...]:
        private = set(filter(self._privacy.is_private, files))
        self.withheld |= private
        return tuple(path for path in files if path not in private)


class Unseen:
    """The text of the files and variables outside the view, to take out of local output."""

    def __init__(self, view: View, secrets: Secrets) -> None:
        self.view, self._secrets, self._values = view, secrets, dict[str, str]()
        self.hidden = HiddenText(view)

    def learn(self, environ: Mapping[str, str], outputs: Container[str]) -> None:
        """Read the ignored files, the smallest first, except the `outputs` of the check."""
        root, room, values = self.view.root, _ALL_BYTES, {**self._values}
        paths = (p for p in self.view.left_out() if p not in outputs and not _LOG.search(p))
        stamps = ((stamp_of(root / path), path) for path in islice(paths, _MAX_FILES))
        for size, path in sorted((stamp.size, path) for stamp, path in stamps if stamp):
            if size > _FILE_BYTES or (room := room - size) < 0:
                break
            values |= dict.fromkeys(fingerprints(start_of(root / path, size)), path)
        for name in environ.keys() - visible_environ(environ).keys():
            if len(value := environ[name]) >= _SHORTEST_VALUE and not os.path.isabs(value):  # noqa: PTH117
                values[value] = f"${name}"
        self._values = values

    def find(self, text: str) -> dict[str, str]:
        """The unseen values in a text, each with its file or variable. Public text is not one."""
        found = (item for item in self._values.items() if item[0] in text)
        unseen = (item for item in found if item[1].startswith("$") or not self.view.holds(item[1]))
        secret = {value: name for value, name in unseen if not self._secrets.is_public(value)}
        return secret | self.hidden.find(text)


def _cleaned_json(text: str, clean: Callable[[str], str]) -> str:
    return msgspec.json.encode(_cleaned(msgspec.json.decode(text), clean)).decode()


def _cleaned(value: Any, clean: Callable[[str], str]) -> Any:
    """Clean each string in decoded JSON, where escapes cannot hide a match or be cut by one."""
    if isinstance(value, list):
        return [_cleaned(each, clean) for each in cast(list[Any], value)]
    if isinstance(value, dict):
        return {clean(k): _cleaned(v, clean) for k, v in cast(dict[str, Any], value).items()}
    return clean(value) if isinstance(value, str) else value
