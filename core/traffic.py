"""The one fold of the bytes that left, for the status line and every replay command.

Under a measured egress only requests and tunnels count, since the handoff is inside them. Under
any other, the handoff counts, and what the engine reports after it.

The archive adds up the same in SQL, so that no writer can hand it figures that its chain belies.
"""

from msgspec import Struct

from .. import events as ev


class Outflow(Struct):
    """What has left under one egress, or in all of a session's messages to one chat."""

    seq: int
    """The `seq` of the event that began the outflow."""
    destination: str
    """Where data went. For a measured call, the hosts that it reached, not all that it might."""
    measured: bool
    is_call: bool = False
    bytes: int = 0
    requests: int = 0
    reported_later: int = 0
    hosts: set[str] = set()


class SentTally(Struct):
    """What a session's engines, tools and checks have sent. Chats are kept out of the totals."""

    bytes: int = 0
    reported: int = 0
    """The part of `bytes` that sayso did not measure."""
    requests: int = 0
    is_measured: bool = True
    handoff: Outflow | None = None
    """The outflow of the latest attempt, if it left the machine."""
    measured: dict[int, Outflow] = {}
    """Each measured outflow, by the `seq` of its egress and of each of its tunnels."""
    tunnel_bytes: dict[int, int] = {}
    chats: dict[str, Outflow] = {}

    def apply(self, record: ev.Record) -> Outflow | None:
        """Count an event, and give the outflow that it began or added to."""
        match event := record.event:
            case ev.AttemptStarted():
                self.handoff = None
            case ev.EgressStarted():
                return self._start(record.seq, event)
            case ev.EgressContinued():
                self.reported += event.bytes
                if self.handoff:
                    self.handoff.reported_later += event.bytes
                return self._add(self.handoff, event.bytes)
            case ev.RequestSent():
                return self._add(self._reach(event), event.bytes)
            case ev.TunnelOpened() if flow := self._reach(event):
                return self.measured.setdefault(record.seq, flow)
            case ev.TunnelSent(tunnel, size):
                self.tunnel_bytes[tunnel] = self.tunnel_bytes.get(tunnel, 0) + size
                return self._add(self.measured.get(tunnel), size)
            case ev.ChatSent(_, destination, size):
                chat = self.chats.setdefault(destination, Outflow(record.seq, destination, True))
                chat.bytes, chat.requests = chat.bytes + size, chat.requests + 1
                return chat
            case _:
                pass
        return None

    def _start(self, seq: int, egress: ev.EgressStarted) -> Outflow:
        flow = Outflow(seq, egress.destination, egress.measured, is_call=egress.leg is None)
        if egress.leg:
            self.handoff = flow
        if egress.measured:
            flow.destination = "no host" if flow.is_call else flow.destination
            self.measured[seq] = flow
        else:
            self.reported, self.is_measured = self.reported + egress.bytes, False
            self._add(flow, egress.bytes)
        return flow

    def _reach(self, event: ev.RequestSent | ev.TunnelOpened) -> Outflow | None:
        self.requests += 1
        if flow := self.measured.get(event.egress):
            flow.requests += 1
            flow.hosts.add(event.destination)
            if flow.is_call:
                flow.destination = ", ".join(sorted(flow.hosts))
        return flow

    def _add(self, flow: Outflow | None, size: int) -> Outflow | None:
        """Bytes that name no egress, in a log that breaks the rules, still count in the total."""
        self.bytes += size
        if flow:
            flow.bytes += size
        return flow
