"""Confidence in texts that are far from the training texts, and thresholds for a precision."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tlm_jax.kinds.classification import Classification
from tlm_jax.model.familiarity import Familiarity
from tlm_jax.model.scoring import weaknesses


def near(corners, count, random):
    return np.eye(16)[random.choice(corners, count)] + 0.05 * random.standard_normal((count, 16))


def test_only_far_texts_lose_confidence_and_a_stored_one_agrees():
    random = np.random.default_rng(0)
    fitted = Familiarity.fit(near(range(8), 800, random), near(range(8), 200, random))
    stored = Familiarity.from_json(json.loads(json.dumps(fitted.to_json())))
    sure = np.full(400, 0.99)
    usual, strange = near(range(8), 400, random), near(range(8, 16), 400, random)
    assert 0.6 < (fitted.lowered(sure, usual) == 0.99).mean() < 0.9
    assert fitted.lowered(sure, usual).max() == 0.99 and fitted.lowered(sure, strange).max() < 0.01
    np.testing.assert_array_equal(stored.lowered(sure, usual), fitted.lowered(sure, usual))


@given(st.integers(0, 1000))
def test_a_threshold_gives_its_precision_and_no_lower_one_does(seed):
    random = np.random.default_rng(seed)
    sure = random.uniform(0.5, 1, 300).round(2) + 5e-5
    truth = (random.random(300) < sure).astype(int)
    scheme = Classification(("a", "b"))
    found = weaknesses.of(scheme, truth, np.c_[1 - sure, sure], scheme.labels, lambda _: {})
    assert found["for_precision"]
    for row in found["for_precision"]:
        answered = sure >= row["min_confidence"]
        assert 100 * truth[answered].mean() >= row["precision"] - 1e-9
        assert np.isclose(100 * answered.mean(), row["coverage"])
        assert all(100 * truth[sure >= t].mean() < row["precision"] for t in sure[~answered])
