import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tlm_jax.records import windows
from tlm_jax.records.store import InMemory, Record

CLS, SEP = 2, 3


def texts_of(sizes):
    return InMemory(
        [Record([CLS, *range(10, 10 + size), SEP], [label]) for label, size in enumerate(sizes)]
    )


@given(st.lists(st.integers(0, 150), min_size=1, max_size=6), st.integers(8, 40))
def test_windows_fit_a_row_and_together_hold_every_token(sizes, length):
    cut = windows.Windows(texts_of(sizes), length)
    numbers = np.arange(len(cut.lengths))[::-1]
    tokens, labels = cut.read(numbers, labelled=True)
    seen = [set() for _ in sizes]
    for row, label in zip(np.split(tokens.values, tokens.starts[1:]), labels.values, strict=True):
        first, *words, last = row.tolist()
        assert (first, last) == (CLS, SEP) and len(row) <= length and set(np.diff(words)) <= {1}
        seen[int(label)].update(words)
    assert seen == [set(range(10, 10 + size)) for size in sizes]
    assert len(numbers) == sum(max(1, -(-size // (length - 2))) for size in sizes)


def test_those_of_a_huge_text_reach_from_its_start_to_its_end():
    cut = windows.Windows(texts_of([10_000]), 12)
    assert len(cut.lengths) == windows.MOST
    assert cut[0].tokens[1] == 10 and cut[windows.MOST - 1].tokens[-2] == 10_009


def test_a_text_gets_the_mean_of_its_windows():
    cut = windows.Windows(texts_of([3, 12, 5]), 8)
    assert cut.means(np.array([[1.0], [2.0], [6.0], [7.0]])).tolist() == [[1], [4], [7]]
