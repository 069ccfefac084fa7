import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from tlm_jax.records import tfrecord

# In this format a header is itself a valid payload of 8 bytes. Every Example of ours is longer.
PAYLOADS = st.lists(st.binary(min_size=9, max_size=40), min_size=1, max_size=4)
FEATURES = st.dictionaries(
    st.text(min_size=1, max_size=5),
    st.lists(st.integers(-(2**63), 2**63 - 1)) | st.lists(st.floats(width=32, allow_nan=False)),
)


@given(st.lists(FEATURES, max_size=3))
def test_examples_read_back(rows):
    data = b"".join(tfrecord.frame(tfrecord.encode(row)) for row in rows)
    assert [tfrecord.decode(payload) for payload in tfrecord.payloads(data)] == rows


@settings(max_examples=400)
@given(PAYLOADS, st.integers(0, 999), st.integers(0, 12), st.binary(max_size=12))
def test_a_damaged_record_is_refused_or_unchanged(payloads, place, removed, inserted):
    data = b"".join(map(tfrecord.frame, payloads))
    place %= len(data)
    damaged, read = data[:place] + inserted + data[place + removed :], []
    with contextlib.suppress(tfrecord.DamagedRecordError):
        read.extend(tfrecord.payloads(damaged))
        assert damaged == data
    assert read == payloads[: len(read)]
