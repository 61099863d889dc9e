"""Changed and forged JSONL exports."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.events.codec import GENESIS, chain_hash, content_digest
from sayso.store.jsonl import to_line
from sayso.store.reader import read_rows
from sayso.tools.replay.logs import open_log
from sayso.tools.replay.verify import verify
from support.mutation import (
    SCALE,
    encoded,
    fuzzer,
    garbled,
    lines_like,
    mutated,
)
from support.story import eventful_log

pytestmark = [pytest.mark.real, pytest.mark.timeout(90 * SCALE)]


@pytest.fixture
def rows(user, cloud, portal):
    return list(read_rows(portal.call(eventful_log, user, cloud)))


def test_a_changed_export_fails_or_is_the_same_chain(rows, tmp_path):
    path = tmp_path / "export.jsonl"
    lines = [to_line(row).encode() for row in rows]
    places = st.sampled_from(range(len(lines)))

    @fuzzer(60)
    @given(places, st.data())
    def fuzz(at, data):
        other = st.sampled_from([b"", *lines])
        new = data.draw(lines_like(json.loads(lines[at])) | garbled(lines[at]) | other)
        path.write_bytes(b"\n".join([*lines[:at], new, *lines[at + 1 :]]))
        log = open_log(path)
        result = verify(log, rows[-1].hash)
        if result.ok:
            for found, row in zip(log.rows(), rows, strict=True):
                assert found in (row, row._replace(salt=None, content=None))
        else:
            assert result.problem

    path.write_bytes(b"\n".join(lines))
    assert verify(open_log(path), rows[-1].hash).ok
    fuzz()


def resealed(rows):
    previous = GENESIS
    for row in rows:
        if row.content is not None:
            row = row._replace(digest=content_digest(row.salt, row.content))
        previous = chain_hash(previous, row)
        yield row._replace(hash=previous)


def test_a_forged_export_gets_a_verdict_and_lacks_the_real_head(rows, tmp_path):
    """Anyone can compute the hashes anew, and so reach the code behind them."""
    path = tmp_path / "export.jsonl"

    def forgeries(row):
        def texts(text):
            return mutated(json.loads(text)).map(lambda value: encoded(value).decode())

        return st.one_of(
            st.builds(row._replace, body=texts(row.body)),
            st.builds(row._replace, content=texts(row.content)) if row.content else st.nothing(),
            st.builds(row._replace, turn=st.sampled_from([-1, 0, 2, 10**30])),
            st.builds(row._replace, at=st.sampled_from(["", "\0", "0001-01-01T00:00:00"])),
            st.sampled_from(rows).map(lambda other: other._replace(seq=row.seq)),
        )

    @fuzzer(40)
    @given(st.sampled_from(rows).flatmap(forgeries))
    def fuzz(forged):
        chain = list(resealed(forged if row.seq == forged.seq else row for row in rows))
        path.write_text("\n".join(map(to_line, chain)))
        assert verify(open_log(path), rows[-1].hash).ok == (chain == rows)

    fuzz()
