import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk

from tlm_jax.kinds import Classification, Multilabel, Regression

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PAIRS = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=30)


def shared(truth, guess):
    present = np.unique(truth) if truth.ndim == 1 else np.flatnonzero(truth.any(0))
    macro_f1 = sk.f1_score(truth, guess, labels=present, average="macro") if len(present) else 0
    return {
        "macro_f1": 100 * macro_f1,
        "micro_f1": 100 * sk.f1_score(truth, guess, average="micro", zero_division=0),
        "accuracy": 100 * sk.accuracy_score(truth, guess),
    }


@given(PAIRS)
def test_classification_equals_scikit_learn(pairs):
    truth, guess = np.array(pairs).T
    wanted = shared(truth, guess) | {"matthews": 100 * sk.matthews_corrcoef(truth, guess)}
    assert Classification().scores(truth, guess, 6) == pytest.approx(wanted)
    ours = Classification().breakdown(truth, guess, "abcdef")["classes"].values()
    theirs = sk.precision_recall_fscore_support(truth, guess, labels=range(6), zero_division=0)
    np.testing.assert_allclose(
        [list(row.values()) for row in ours], np.array(theirs).T * [100, 100, 100, 1]
    )


@given(PAIRS)
def test_multilabel_equals_scikit_learn(pairs):
    truth, guess = (np.array(pairs).T[..., None] >> np.arange(3) & 1).astype(bool)
    assert Multilabel().scores(truth, guess[:, :2], 3) == pytest.approx(shared(truth, guess))


@given(PAIRS)
def test_correlations_equal_scipy(pairs):
    truth, guess = np.array(pairs, float).T
    assume(truth.std() and guess.std())
    wanted = {
        "pearson": 100 * stats.pearsonr(truth, guess)[0],
        "spearman": 100 * stats.spearmanr(truth, guess)[0],
    }
    assert Regression().scores(truth, guess, 1) == pytest.approx(wanted, abs=1e-9)


def test_a_class_with_no_scored_row_is_named_and_not_averaged():
    truth, guess = np.array([0, 0, 1, 1]), np.array([0, 0, 1, 2])
    names = ("a", "b", "c")
    for scheme, rows in ((Classification(names), np.arange(3)), (Multilabel(names), np.eye(3) > 0)):
        score = scheme.scores(rows[truth], rows[guess], 3)["macro_f1"]
        assert score == pytest.approx((100 + 200 / 3) / 2)
        assert scheme.absent(rows[truth]) == ["c"]


def test_mistakes_and_confidences_go_by_the_thresholds():
    scheme = Multilabel(("a", "b")).with_thresholds([0.2, 0.6])
    readings = np.array([[0.3, 0.55], [0.3, 0.1], [0.1, 0.55]])
    truth = np.array([[True, False], [False, False], [False, True]])
    assert scheme.mistake_sizes(truth, readings) == pytest.approx([0, 0.3, 0.45])
    assert scheme.confidences(readings) == pytest.approx([0.3, 0.3, 0.45])
