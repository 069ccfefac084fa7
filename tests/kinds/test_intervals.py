import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import intervals as simulation
from tlm_jax.kinds import Classification, Multilabel, Regression, intervals

ROW = st.tuples(*[st.integers(0, 3)] * 3)


def cases(rows):
    """Yields the same rows as a task of each kind, with each of its metrics."""
    numbers = np.array(rows).T
    truth, *guesses = (numbers[..., None] >> np.arange(3) & 1).astype(bool)
    for scheme, answers in (
        (Classification(), numbers),
        (Multilabel(), [truth, *(guess[:, :2] for guess in guesses)]),  # it lacks a class
        (Regression(), numbers / 10),
    ):
        for metric in scheme.metrics:
            yield scheme, *answers, 3 if scheme.takes_lists else 4, metric


@pytest.mark.parametrize(("right", "rows"), [(3, 3), (0, 10), (21, 30), (297, 300)])
def test_an_accuracy_gets_the_exact_binomial_interval(right, rows):
    guess = 1 * (np.arange(rows) < right)
    found = intervals.of(
        Classification(), np.ones(rows, int), guess, None, 2, "accuracy", np.arange(rows)
    )
    exact = stats.binomtest(right, rows).proportion_ci()
    assert found == (pytest.approx([100 * exact.low, 100 * exact.high]), None)


@pytest.mark.filterwarnings("error")
@given(st.lists(ROW, min_size=1, max_size=12))
def test_an_interval_holds_the_score_and_is_never_a_point(rows):
    for scheme, truth, guess, other, classes, metric in cases(rows):
        score, gap = intervals.of(
            scheme, truth, guess, other, classes, metric, np.arange(len(rows))
        )
        ours, theirs = (scheme.scores(truth, g, classes)[metric] for g in (guess, other))
        assert score[0] <= ours <= score[1] and score[1] - score[0] > 5
        assert gap[0] <= ours - theirs + 1e-9 and ours - theirs - 1e-9 <= gap[1]
        assert len(rows) > 3 or gap[0] <= 0 <= gap[1]


def test_three_draws_never_show_a_gap_however_often_they_are_copied():
    rows = [(1, 1, 2), (2, 2, 1), (3, 3, 0)] * 50
    for case in cases(rows):
        score, gap = intervals.of(*case, np.arange(150) % 3)
        assert score[0] < 50 and gap[0] < 0
        assert intervals.of(*case, np.arange(150))[1][0] > 0


def test_near_copies_count_as_one_draw():
    rows = np.random.default_rng(0).integers(4, size=(40, 3))
    groups = np.arange(40).repeat(5)
    for once, copied in zip(cases(rows), cases(rows[groups]), strict=True):
        if once[-1] in ("accuracy", "matthews", "pearson", "spearman"):
            wanted = intervals.of(*once, np.arange(40))
            np.testing.assert_allclose(intervals.of(*copied, 7 * groups - 9), wanted)


POPULATIONS = [
    simulation.one_label(2, True, 0.95, 10_000),
    simulation.one_label(77, True, 0.8, 10_000),
    simulation.several_labels(28, True, 0.8, 10_000),
    simulation.numbers("uneven", 0.98, 10_000),
]


@pytest.mark.parametrize("population", POPULATIONS, ids=lambda population: population.name)
def test_intervals_cover_the_truth(population):
    for metric in population.scheme.metrics:
        found = simulation.measure(population, metric, (3, 10, 30, 300), trials=20)
        covered, gap_covered, false_alarms, *_ = np.mean(list(found), 0)
        assert min(covered, gap_covered) >= 0.9 and false_alarms <= 0.05, metric


@pytest.mark.parametrize("metric", ["macro_f1", "matthews"])
def test_a_rare_class_that_is_seldom_found_is_covered(metric):
    [found] = simulation.measure(simulation.one_label(2, True, 0.5), metric, [300], trials=100)
    assert found.covered >= 0.9


@pytest.mark.parametrize("rows", [300, 3000])
def test_with_many_rows_it_is_close_to_the_bootstrap(rows):
    rng = np.random.default_rng(0)
    for _, scheme, classes, *answers in (
        simulation.one_label(5, False, 0.8, 10_000),
        simulation.several_labels(3, False, 0.8, 10_000),
        simulation.numbers("uniform", 0.8, 10_000),
    ):
        truth, guess, other = (answer[:rows] for answer in answers[:3])
        scores = [
            [list(scheme.scores(truth[r], g[r], classes).values()) for g in (guess, other)]
            for r in rng.integers(rows, size=(150, rows))
        ]
        for metric, (ours, theirs) in zip(scheme.metrics, np.transpose(scores), strict=True):
            found = intervals.of(scheme, truth, guess, other, classes, metric, np.arange(rows))
            usual = 2 * 1.96 * np.std([ours, ours - theirs], axis=1)
            of_score, of_gap = np.ptp(found, axis=1) / usual
            assert 0.85 < of_score < 1.3 and 0.85 < of_gap < 1.5, metric
