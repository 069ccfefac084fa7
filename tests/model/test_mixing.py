import dataclasses

import numpy as np
import pytest
from scipy import special

from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.model import mixing
from tlm_jax.model.scoring.split import Split


def split_of(scheme, labels, unseen=0):
    return Split(scheme, [""] * len(labels), labels, ("other",) * unseen)


def classes_drawn_from(logits, random):
    return [[label] for label in (logits + random.gumbel(size=logits.shape)).argmax(1).tolist()]


def test_the_weights_are_those_that_the_labels_were_drawn_with():
    random = np.random.default_rng(0)
    members = dict(
        zip(("linear", "network", "aligner"), random.normal(size=(3, 6000, 4)), strict=True)
    )
    labels = classes_drawn_from(2 * members["linear"] + 0.5 * members["network"], random)
    labels[0] = [4]  # a class that train lacks
    dev = split_of(Classification(tuple("abcd")), labels, unseen=1)
    weights = mixing.fit(members, dev, "accuracy").weights
    assert weights == pytest.approx({"linear": 2, "network": 0.5, "aligner": 0}, abs=0.1)


def test_a_regression_is_blended_as_by_least_squares():
    random = np.random.default_rng(1)
    linear, network, noise = random.normal(size=(3, 4000, 1))
    values = 50 + 10 * (0.2 * linear + 0.9 * network + 0.1 * noise + 0.3)
    dev = split_of(Regression((), False, 50, 10), values.tolist())
    mix = mixing.fit({"linear": linear, "network": network}, dev, "pearson")
    assert [*mix.weights.values(), mix.bias] == pytest.approx([0.2, 0.9, 0.3], abs=0.01)


def test_a_few_rows_neither_choose_nor_move_the_weights_far():
    logits = np.array([[1.0, 0], [0, 1]] * 2)
    members = {"linear": -logits, "network": logits}
    dev = split_of(Classification(("a", "b")), [[0], [1]] * 2)
    assert 0.2 < mixing.fit(members, dev, "accuracy").weights["linear"] < 0.7
    scores = {"linear": 80.0, "network": 90.0, "blend": 85.0}
    assert mixing.choose(scores, 20) == "blend" and mixing.choose(scores, 2000) == "network"
    assert mixing.choose(scores | {"blend": 90.0}, 2000) == "blend"
    assert mixing.choose(scores | {"blend": 79.0}, 20) == "linear"


def test_a_rare_label_gets_a_lower_threshold_and_predictions_follow_it():
    random = np.random.default_rng(2)
    logits = random.normal([-3.5, 0], [1, 3], size=(5000, 2))
    truth = random.random(logits.shape) < special.expit(logits)
    scheme = Multilabel(("rare", "common"))
    dev = split_of(scheme, [np.flatnonzero(row).tolist() for row in truth])
    members = {"linear": logits}
    mix = mixing.fit(members, dev, "macro_f1")
    assert mix.thresholds[0] <= 0.2 < 0.3 <= mix.thresholds[1]
    plain = mixing.score(mixing.Mix({"linear": 1}), members, dev, "macro_f1")
    assert mixing.score(mix, members, dev, "macro_f1") > plain + 5
    assert scheme.with_thresholds(mix.thresholds).label_of([0.25, 0.25]) == ["rare"]


def test_labels_that_were_weighed_up_get_true_probabilities_and_the_same_decisions():
    random = np.random.default_rng(3)
    logits = random.normal([-4, -2, 0], 1.5, size=(8000, 3))
    truth = random.random(logits.shape) < special.expit(logits)
    dev = split_of(Multilabel(tuple("abc")), [np.flatnonzero(row).tolist() for row in truth])
    members = {"network": logits + np.log([8, 3, 1])}
    mix = mixing.fit(members, dev, "macro_f1")
    found = special.expit(mix.outputs(members))
    assert found.mean(0) == pytest.approx(truth.mean(0), rel=0.01)
    assert abs(found - special.expit(logits)).mean() < 0.02
    plain = mixing.with_thresholds(mixing._weighed(members, dev), members, dev, "macro_f1")
    assert (mix.guess(dev.scheme, members) == plain.guess(dev.scheme, members)).all()


def test_rows_that_were_trained_on_take_no_part_in_a_mix():
    random = np.random.default_rng(4)
    labels = random.integers(2, size=1000)
    seen = np.arange(1000) < 600
    right = 2 * np.eye(2)[labels]
    members = {
        "linear": np.where(seen[:, None], 3 * right, random.normal(size=(1000, 2))),
        "network": right + random.normal(size=(1000, 2)),
    }
    dev = split_of(Classification(("a", "b")), labels[:, None].tolist())
    found = mixing.fit(members, dataclasses.replace(dev, trained_on=seen), "accuracy")
    clean = {name: outputs[600:] for name, outputs in members.items()}
    assert found == mixing.fit(clean, dev.take(range(600, 1000)), "accuracy")
    assert found.weights["linear"] < 0.2 < mixing.fit(members, dev, "accuracy").weights["linear"]
