import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import processors

from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.regression import Regression
from tlm_jax.records import packing, streams, vocabulary
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import InMemory, Record

LENGTHS = st.lists(st.integers(2, 50), min_size=1, max_size=30)
SCHEME = Classification(tuple("abc"))


def numbered(lengths):
    """Every token differs, and tells which example it is from."""
    return InMemory(
        [Record([100 * (i + 1) + j for j in range(n)], [i % 3]) for i, n in enumerate(lengths)]
    )


def texts(rows):
    for tokens, segments, positions in zip(rows.tokens, rows.segments, rows.positions, strict=True):
        for segment in range(1, segments.max() + 1):
            assert list(positions[segments == segment]) == list(range((segments == segment).sum()))
            yield list(tokens[segments == segment])


@given(LENGTHS, st.booleans(), st.integers(0, 3))
def test_an_epoch_of_a_task_has_each_example_once_with_its_label(lengths, packed, epoch):
    examples = numbered(lengths)
    stream = streams.stream(examples, Layout(32, packed, 0, 3, SCHEME), (0,))
    batch = stream.batch(range(epoch * stream.rows_an_epoch, (epoch + 1) * stream.rows_an_epoch))
    numbers = batch.examples[batch.examples >= 0]
    assert sorted(numbers) == list(range(len(lengths)))
    assert list(batch.targets[batch.examples >= 0]) == list(numbers % 3)
    assert list(texts(batch.rows)) == [
        packing.truncate(examples[n].tokens, 32, 3, False) for n in numbers
    ]


@given(LENGTHS, st.integers(0, 3))
def test_an_epoch_of_packed_text_has_each_token_once_and_no_text_mixes_passages(lengths, epoch):
    examples = numbered(lengths)
    stream = streams.stream(examples, Layout(16, True, 0, 3), (0,))
    rows = stream.batch(
        range(epoch * stream.rows_an_epoch, (epoch + 1) * stream.rows_an_epoch)
    ).rows
    assert sorted(rows.tokens[rows.segments > 0]) == [
        t for i in range(len(lengths)) for t in examples[i].tokens
    ]
    assert (rows.segments[:-1] > 0).all()
    assert all(list(np.diff(text)) == [1] * (len(text) - 1) for text in texts(rows))


@pytest.mark.parametrize("scheme", [None, SCHEME])
def test_a_row_follows_from_the_seed_and_its_number(scheme):
    def rows(seed, numbers):
        stream = streams.stream(
            numbered([5, 9, 14, 30] * 10), Layout(32, True, 0, 3, scheme), (seed,)
        )
        return stream.batch(numbers).rows.tokens.tolist()

    whole = rows(0, range(90))
    assert rows(0, [77, 3, 40]) == [whole[77], whole[3], whole[40]]
    assert whole != rows(1, range(90))
    assert len(set(map(tuple, whole))) > 40  # epochs differ


TOKENS = vocabulary.train(["a b"], 64)


@given(st.integers(0, 20), st.integers(0, 20), st.integers(8, 30), st.booleans())
def test_truncation_and_types_are_those_of_tokenizers(first, second, length, paired):
    text = ("a " * first, "b " * second)[: 1 + paired]
    TOKENS.tokenizer.enable_truncation(length)
    wanted = TOKENS.tokenizer.encode(*text)
    TOKENS.tokenizer.no_truncation()
    layout = Layout(length, False, 0, TOKENS.sep, Regression(paired=paired))
    examples = InMemory([Record(TOKENS.tokenizer.encode(*text).ids, [0.0])])
    rows = layout.batch(examples, np.array([[0]])).rows
    assert list(rows.tokens[rows.segments > 0]) == wanted.ids
    assert list(rows.types[rows.segments > 0]) == wanted.type_ids


DOUBLED = vocabulary.train(["a b"], 64).tokenizer
DOUBLED.post_processor = processors.RobertaProcessing(("[SEP]", TOKENS.sep), ("[CLS]", TOKENS.cls))


@given(
    st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=4),
    st.integers(8, 30),
)
def test_pairs_with_two_separators_are_cut_as_tokenizers_cuts_them(sizes, length):
    pairs = [("a " * first, "b " * second) for first, second in sizes]
    DOUBLED.no_truncation()
    examples = InMemory([Record(whole.ids, [0.0]) for whole in DOUBLED.encode_batch(pairs)])
    layout = Layout(length, False, 0, TOKENS.sep, Regression(paired=True))
    rows = layout.batch(examples, np.arange(len(pairs))[:, None]).rows
    DOUBLED.enable_truncation(length)
    assert list(texts(rows)) == [cut.ids for cut in DOUBLED.encode_batch(pairs)]
