"""The two logs that aider keeps. Unlike in its output, no model can forge a line in them."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from ...events import UsageReported


@dataclass(frozen=True, slots=True)
class Sent:
    text: str


@dataclass(frozen=True, slots=True)
class Received:
    text: str


class Traffic:
    """Its `--llm-history-file`, in which each line of a message starts with the speaker's role."""

    def __init__(self, path: Path) -> None:
        self._path, self._offset = path, 0
        self.is_waiting = False
        """A request is out, so what aider prints is the model's."""

    def news(self) -> list[Sent | Received]:
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        entries: list[tuple[bool, list[str]]] = []
        # An entry can be caught half written, and its rest then has no heading.
        for line in data[: data.rfind(b"\n") + 1].splitlines(keepends=True):
            self._offset += len(line)
            is_heading = line.startswith((b"TO LLM ", b"LLM RESPONSE "))
            if is_heading:
                self.is_waiting = line.startswith(b"TO")
            if is_heading or not entries:
                entries.append((self.is_waiting, []))
            if not is_heading:
                entries[-1][1].append(line.decode(errors="replace").partition(" ")[2])
        return [(Sent if out else Received)("".join(lines)) for out, lines in entries]


class _Properties(msgspec.Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cost: float = 0


class _Event(msgspec.Struct):
    event: str
    properties: _Properties


class Events:
    """Its `--analytics-log`, which stays on this machine."""

    def __init__(self, path: Path) -> None:
        whole_lines = path.read_bytes().rpartition(b"\n")[0]
        self._events = msgspec.json.Decoder(_Event).decode_lines(whole_lines)
        self._used = [each.properties for each in self._events if each.event == "message_send"]

    @property
    def was_answered(self) -> bool:
        """Whether the last request got a whole reply."""
        sends = [each.event for each in self._events if each.event.startswith("message_send")]
        return sends[-1:] == ["message_send"]

    def covers(self, traffic: Traffic) -> bool:
        """Whether it has counted all that the model did, by a log that has not been read yet."""
        replies = sum(isinstance(e, Received) and bool(e.text.strip()) for e in traffic.news())
        return not traffic.is_waiting and replies <= len(self._used)

    def usage(self, agent: str) -> UsageReported | None:
        if not (used := self._used):
            return None
        return UsageReported(
            agent,
            sum(each.prompt_tokens for each in used),
            sum(each.completion_tokens for each in used),
            # It gives zero for a model whose price it does not know.
            sum(each.cost for each in used) or None,
        )
