import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tlm_jax.kinds import Classification, Multilabel, Regression
from tlm_jax.model.linear import sampling, sizing
from tlm_jax.model.scoring.split import Split

NAMES = tuple("abcdefgh")


@given(st.lists(st.lists(st.integers(0, 7), unique=True), min_size=1), st.integers(1, 30))
def test_a_sample_keeps_every_class_and_is_no_larger_than_that_needs(labels, count):
    rows = sampling.rows_of(Multilabel(NAMES), labels, count)
    classes = set().union(*labels)
    assert set().union(*(labels[row] for row in rows)) == classes
    assert min(count, len(labels)) <= len(rows) <= max(count, len(classes))
    assert rows == sorted(set(rows)) == sampling.rows_of(Multilabel(NAMES), labels, count)


@pytest.mark.parametrize("order", [list, sorted])
def test_the_order_of_a_file_does_not_skew_the_sample(order):
    labels = order([[row % 4] for row in range(19_993)] + [[4]] * 6 + [[5]])
    rows = sampling.rows_of(Classification(NAMES), labels, 1000)
    counts = collections.Counter(labels[row][0] for row in rows)
    assert [counts[number] for number in range(4)] == pytest.approx([250] * 4, abs=40)
    assert (counts[4], counts[5], len(rows)) == (6, 1, 1000)


def test_the_sample_of_a_regression_has_two_targets():
    labels = [[0.5]] * 777 + [[2.5]] + [[0.5]] * 222
    assert 777 in sampling.rows_of(Regression(), labels, 5)


def test_a_model_of_a_sample_predicts_every_class():
    words = ["apple", "river", "stone", "cloud", "tiger"]
    numbers = [row % 4 for row in range(2000)]
    numbers[1001:1004] = [4] * 3
    texts = [f"{words[number]} {words[number]}s" for number in numbers]
    split = Split(Classification(NAMES[:5]), texts, [[number] for number in numbers])
    size = sizing.LinearSize(250, False, (1.0,))
    model = sizing.fit({"train": split, "dev": split}, "macro_f1", size)
    np.testing.assert_array_equal(model.outputs(texts).argmax(1), numbers)
