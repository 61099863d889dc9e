"""What one attempt used, also when Claude Code does not live to say."""

from ...events import UsageReported
from .frames import Message, Result, Streamed, Usage


class Meter:
    def __init__(self) -> None:
        self.result: Result | None = None
        self.is_mid_message = False
        """The API is still answering, so Claude Code has not yet counted this request."""
        self._messages: dict[str, Usage] = {}
        self._streaming = ""

    def note(self, message: Message) -> None:
        """Each block of a message repeats the usage that the message began with."""
        if message.usage:
            self._messages.setdefault(message.id, message.usage)

    def follow(self, event: Streamed) -> None:
        if event.message:
            self.note(event.message)
            self._streaming, self.is_mid_message = event.message.id, True
        elif event.usage and (start := self._messages.get(self._streaming)):
            self._messages[self._streaming] = Usage(start.prompt_tokens, event.usage.output_tokens)
            self.is_mid_message = False

    def usage(self, agent: str, before_usd: float, total_usd: float | None) -> UsageReported:
        """Its tokens are this run's alone, but its cost counts on from `before_usd`."""
        if total_usd is not None and total_usd >= before_usd:
            total_usd = round(total_usd - before_usd, 10)
        stated = self.result and self.result.usage
        if not (used := [stated] if stated else self._messages.values()):
            return UsageReported(agent, cost_usd=total_usd)
        read = sum(each.prompt_tokens for each in used)
        return UsageReported(agent, read, sum(each.output_tokens for each in used), total_usd)
