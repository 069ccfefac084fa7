import json

import numpy as np
import pytest
from scipy import special

from tests import support
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.model import mixing
from tlm_jax.model.scoring.split import Split

NAMES = ("a", "b", "c", "d")


def temperature(scheme, logits, labels):
    dev = Split(scheme, [""] * len(labels), labels, ("e",) if scheme.labels else ())
    mix = mixing.fit({"network": logits}, dev, scheme.metrics[0])
    return mixing.as_results(mix).get("temperature", 1)


@pytest.mark.parametrize("true", [0.5, 1, 3])
def test_the_temperature_that_the_labels_were_drawn_with_is_found(true):
    rng = np.random.default_rng(0)
    logits = 2 * rng.standard_normal((4000, 4))
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(1)[:, None].tolist()
    sets = [
        np.flatnonzero(row).tolist() for row in rng.random(logits.shape) < special.expit(logits)
    ]
    for kind, labels in ((Classification, classes), (Multilabel, sets)):
        found = temperature(kind(NAMES), true * logits, labels)
        assert found == pytest.approx(true, rel=0.06)


def test_a_tiny_or_faultless_dev_moves_it_little():
    def found(rows, label):
        logits = np.tile([4.0, 0, 0, 0], (rows, 1))
        return temperature(Classification(NAMES), logits, [[label]] * rows)

    assert 0.8 < found(3, 0) < 1 < found(1, 1) < 2
    assert 0.25 <= found(100_000, 0) < found(100, 0)
    assert found(5, 4) == 1  # a class that only dev has
    assert temperature(Regression(), np.zeros((2, 1)), [[-1.0], [0.5]]) == pytest.approx(1, 1e-4)


def test_a_regression_that_overshoots_is_scaled_back():
    values = np.random.default_rng(0).standard_normal((4000, 1))
    assert temperature(Regression(), 2 * values, values.tolist()) == pytest.approx(2, rel=0.02)


def test_a_run_differs_from_an_uncalibrated_one_by_its_temperature(run, records, tmp_path):
    raw = support.train(tmp_path, {"records": records, "finetune.calibrate": False})
    results = json.loads((run / "results.json").read_text())
    assert "temperature" not in raw and abs(results["temperature"] - 1) > 0.01
    before, after = (
        [list(row["probabilities"].values()) for row in support.read_jsonl(path)]
        for path in (tmp_path / "test_predictions.jsonl", run / "test_predictions.jsonl")
    )
    wanted = special.softmax(np.log(before) / results["temperature"], axis=1)
    np.testing.assert_allclose(after, wanted, atol=1e-6)
