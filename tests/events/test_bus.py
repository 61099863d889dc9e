from hypothesis import given
from hypothesis import strategies as st

from sayso.events import CaughtUp, Delta, Record, Warned
from sayso.events.bus import BACKLOG, Bus


@given(st.integers(0, 5), st.lists(st.sampled_from(["event", "flood", "read"]), max_size=20))
async def test_a_subscriber_gets_each_event_once_however_far_it_lags(history, steps):
    log = [Record(seq, "", 0, Warned()) for seq in range(1, history + 1)]

    async def read_after(seq):
        return log[seq : seq + 3]

    bus = Bus(history, read_after)
    updates, seen = bus.follow(0, history), []
    for step in steps:
        if step == "flood":
            for _ in range(BACKLOG):
                bus.publish(Delta("a", "x"))
        else:
            log.append(Record(len(log) + 1, "", 0, Warned()))
            bus.publish(log[-1])
        if step == "read":
            seen.append(await anext(updates))
    bus.close()
    seen += [update async for update in updates]

    assert [u for u in seen if not isinstance(u, Delta)] == [
        *log[:history],
        CaughtUp(),
        *log[history:],
    ]
