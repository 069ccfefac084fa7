"""The learning curve of a task whose words must each be met to be known."""

import numpy as np
import pytest

from tlm_jax.kinds.classification import Classification
from tlm_jax.model.linear import learning_curve
from tlm_jax.model.scoring.split import Origin, Split, TaskData

WORDS = 400


def split(rows, seed):
    words = np.random.default_rng(seed).integers(WORDS, size=rows).tolist()
    texts = [f"w{word} s{seed}r{row}" for row, word in enumerate(words)]
    labels = [[word % 2] for word in words]
    return Split(Classification(("a", "b")), texts, labels, trained_on=np.zeros(rows, bool))


@pytest.mark.parametrize("dev_rows", [1000, 10])  # with so few, train is cross-validated
def test_the_score_follows_the_share_of_words_that_were_met(dev_rows):
    splits = {"train": split(900, 0), "dev": split(dev_rows, 1)}
    curve = learning_curve.of(TaskData("t", Origin(metric="accuracy"), splits, None, None), 4.0)
    assert len(curve) == 4
    for point in curve:
        unmet = np.exp(-point["rows"] / WORDS)
        assert point["dev"] == pytest.approx(100 - 50 * unmet, abs=6)
