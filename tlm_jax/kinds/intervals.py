"""Says how far a score, and its gap to the baseline's, could be from the whole population's.

The jackknife leaves out one draw at a time, which measures how much a score varies. A draw is a
row with its near-copies. A few draws may happen not to vary at all, so no interval rests on that
measure alone:

- A score of classes gets the Clopper-Pearson interval for its effective number of rows (Korn and
  Graubard, 1998).
- A correlation gets Fisher's interval, with the jackknife's variance where that is larger.
- A gap joins the intervals of its two scores (Newcombe, 1998; Zou, 2007).

`benchmarks/intervals.py` measures how often they cover the truth. `scipy.stats.bootstrap` is not
used, because it is a hundred times slower, and covers the truth too seldom on a small test set.

Shapes: N rows, D draws, C classes.
"""

from typing import Any, NamedTuple

import numpy as np

from tlm_jax.kinds import metrics
from tlm_jax.kinds.scheme import Scheme

_TAIL = 0.025
_MOST_DRAWS = 2000  # more are pooled at random, which changes little but the time
_UNSEEN_ROWS = 2  # one sample in seven has no row of a kind that it should have so many of
_LOST_ROWS = 5  # that a small sample's correlation allows for. Both were set by the benchmark
_MANY_ROWS = 200  # at which it allows for half as many
_LEAST_FREEDOM = 3  # with less, one outlier makes an interval span every correlation
_MOST_CORRELATION = 0.999999  # Fisher's z of 1 is infinite
_TOO_FEW = 3  # rows, to say anything of a correlation


class _Estimate(NamedTuple):
    """Holds a score and its interval, out of 100.

    Attributes:
        changes_D: what leaving out each draw does to the score, on a scale that ends near 1.
        size: the number of independent rows that the score is expected to be worth.
    """

    score: float
    low: float
    high: float
    changes_D: np.ndarray
    size: float


def of(
    scheme: Scheme,
    truth: np.ndarray,
    guess: np.ndarray,
    baseline_guess: np.ndarray | None,
    classes: int,
    metric: str,
    groups: np.ndarray,
) -> tuple[list[float], list[float] | None]:
    """Returns the 95% intervals of the score and of its gap to the baseline's, out of 100.

    `groups` has a number for each row, which is equal for near-copies. Without a `baseline_guess`
    there is no gap.
    """
    _, group_N, copies = np.unique(groups, return_inverse=True, return_counts=True)
    draw_N = np.random.default_rng(0).permutation(len(copies))[group_N] % _MOST_DRAWS
    size = len(groups) ** 2 / int(copies @ copies)  # Kish's effective number of rows

    guesses = [guess] if baseline_guess is None else [guess, baseline_guess]
    scores = [scheme.scores(truth, its, classes)[metric] for its in guesses]
    rows, (truth, *guesses) = scheme.decisions([truth, *guesses], classes)
    draw_N = draw_N[rows]
    size *= len(rows) / len(groups)
    metric = "micro_f1" if metric == "f1" else metric

    def estimate(score: float, guess: np.ndarray) -> _Estimate:
        if metric in ("pearson", "spearman"):
            return _of_correlation(score, truth, guess, metric, draw_N, size)
        return _of_classes(score, truth, guess, classes, metric, draw_N, size)

    # Macro-F1 leaves out the classes that no row has, but the population may have them. They may
    # score as little as 0 there, and add nothing to a gap.
    seen = len(np.unique(_cells(truth, classes) % classes)) / classes if metric == "macro_f1" else 1

    ours = estimate(scores[0], guesses[0])
    of_score = [min(ours.score, seen * ours.low), max(ours.score, ours.high)]
    if baseline_guess is None:
        return of_score, None
    low, high = _gap(ours, estimate(scores[1], guesses[1]))
    return of_score, [min(low, seen * low), max(high, seen * high)]


def _variance(changes_D: np.ndarray) -> float:
    """Returns the jackknife's variance of a score."""
    return float((len(changes_D) - 1) * changes_D.var())


def _without_each(sums_D: np.ndarray) -> np.ndarray:
    """Turns the sums of each draw into the sums of all the other draws."""
    return sums_D.sum(0) - sums_D


def _cells(answers: np.ndarray, classes: int) -> np.ndarray:
    """Returns the place in an [N, C] table of each label of a truth or a guess."""
    rows, labels = np.nonzero(answers) if answers.ndim == 2 else (np.arange(len(answers)), answers)
    return rows * classes + labels


def _scores_without_each(
    true: np.ndarray, predicted: np.ndarray, classes: int, metric: str, draw_N: np.ndarray
) -> np.ndarray:
    """Returns the score with each draw left out. `true` and `predicted` are `_cells`."""
    rows_D = np.bincount(draw_N)
    if metric == "accuracy":
        wrong = np.unique(np.setxor1d(true, predicted, assume_unique=True) // classes)
        right_D = rows_D - np.bincount(draw_N[wrong], minlength=len(rows_D))
        return 100 * _without_each(right_D) / np.maximum(1, _without_each(rows_D))

    def count(cells: np.ndarray) -> np.ndarray:
        places = draw_N[cells // classes] * classes + cells % classes
        counts = np.bincount(places, minlength=len(rows_D) * classes)
        return _without_each(counts.reshape(-1, classes))

    right = np.intersect1d(true, predicted, assume_unique=True)
    return getattr(metrics.ClassCounts(count(right), count(true), count(predicted)), metric)


def _worth(counts: metrics.ClassCounts, rows: int, metric: str) -> float:
    """Returns how much a row counts, from 0 to 1.

    A score that hangs on a rare class is known no better than the rows of that class allow.
    """
    if metric == "accuracy":
        return 1.0
    if metric == "micro_f1" or not counts.true.any():
        return min(1.0, counts.true.sum() / rows)
    # One more right row moves a low F1 up to four times as far as a wrong one moves a high F1.
    sizes = np.minimum(counts.true, (counts.true + counts.predicted) / (4 - counts.f1 / 50))
    sizes = sizes[sizes > 0]
    if metric == "matthews":
        return min(1.0, 2 * (1 - ((sizes / sizes.sum()) ** 2).sum()))
    return min(1.0, len(sizes) ** 2 / (1 / sizes).sum() / rows)


def _of_classes(
    score: float,
    truth: np.ndarray,
    guess: np.ndarray,
    classes: int,
    metric: str,
    draw_N: np.ndarray,
    size: float,
) -> _Estimate:
    """Returns the interval of a share of successes, in as many trials as give it its variance."""
    from scipy import special  # slow to import

    worst = -100.0 if metric == "matthews" else 0.0
    span = 100 - worst
    true, predicted = _cells(truth, classes), _cells(guess, classes)
    changes_D = (_scores_without_each(true, predicted, classes, metric, draw_N) - score) / span
    cells = (np.intersect1d(true, predicted, assume_unique=True), true, predicted)
    counts = metrics.ClassCounts(*(np.bincount(c % classes, minlength=classes) for c in cells))
    size *= _worth(counts, len(truth), metric)
    if not size:
        return _Estimate(score, worst, 100.0, changes_D, size)

    share = np.clip((score - worst) / span, 0, 1)
    variance = _variance(changes_D) * (1 - 1 / len(changes_D))
    # Where the rows hardly vary, this comes to `size`. For an accuracy it is the number of rows.
    trials = (share * (1 - share) + _UNSEEN_ROWS / size) / (variance + _UNSEEN_ROWS / size**2)
    # The F1 of a class with few rows is biased, so the interval starts from the corrected one too.
    bias = (len(changes_D) - 1) * changes_D.mean() if metric == "macro_f1" else 0.0
    least, most = np.clip(sorted([share, share - bias]), 0, 1) * trials
    low = special.betaincinv(least, trials - least + 1, _TAIL) if least else 0.0
    high = special.betaincinv(most + 1, trials - most, 1 - _TAIL) if most < trials else 1.0
    return _Estimate(score, float(worst + span * low), float(worst + span * high), changes_D, size)


def _fisher(r: Any) -> Any:
    return np.arctanh(np.clip(r, -_MOST_CORRELATION, _MOST_CORRELATION))


def _pearson_changes(r: float, x: np.ndarray, y: np.ndarray, draw_N: np.ndarray) -> np.ndarray:
    """Returns what leaving out each draw does to Fisher's z of Pearson's correlation `r`."""
    x, y = x - x.mean(dtype=np.float64), y - y.mean(dtype=np.float64)
    terms = (np.ones(len(x)), x, y, x * x, y * y, x * y)
    n, sx, sy, sxx, syy, sxy = (_without_each(np.bincount(draw_N, term)) for term in terms)
    spread = np.sqrt(np.maximum(0, (n * sxx - sx**2) * (n * syy - sy**2)))
    others_D = np.divide(n * sxy - sx * sy, spread, out=np.zeros(len(n)), where=spread > 0)
    return _fisher(others_D) - _fisher(r)


def _spearman_changes(r: float, x: np.ndarray, y: np.ndarray, draw_N: np.ndarray) -> np.ndarray:
    """Returns those changes for Spearman's correlation, to first order, so that one sort does."""
    x, y = (metrics.ranks(values) - (len(values) + 1) / 2 for values in (x, y))
    if not x.any() or not y.any():
        return np.zeros(draw_N.max() + 1)

    def shift(ranks: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Returns what each row adds to `ranks @ values` by moving the other rows' ranks."""
        place = (2 * (ranks - ranks.min())).astype(int)
        sums = np.bincount(place, values)
        return (sums / 2 - sums.cumsum())[place]

    of_product = (x * y + shift(x, y) + shift(y, x)) / np.sqrt((x @ x) * (y @ y))
    of_spread = sum((v * v / 2 + shift(v, v)) / (v @ v) for v in (x, y))
    return np.bincount(draw_N, r * of_spread - of_product) / (1 - min(r**2, _MOST_CORRELATION))


def _of_correlation(
    score: float, truth: np.ndarray, guess: np.ndarray, metric: str, draw_N: np.ndarray, size: float
) -> _Estimate:
    """Returns a correlation's interval, from Fisher's z, whose error varies little with it."""
    from scipy import special  # slow to import

    r = score / 100
    by_rank = metric == "spearman"
    changes_D = (_spearman_changes if by_rank else _pearson_changes)(r, truth, guess, draw_N)
    if size <= _TOO_FEW:
        return _Estimate(score, -100.0, 100.0, changes_D, size)

    # This is the variance for normal values. That of ranks is from Bonett and Wright, 2000.
    usual = (1 + by_rank * r**2 / 2) / (size - _TOO_FEW)
    # A variance that comes from a few outlying rows has few degrees of freedom (Satterthwaite).
    squares_D = (changes_D - changes_D.mean()) ** 2
    freedom = squares_D.sum() ** 2 / (squares_D @ squares_D) if squares_D.any() else size
    deviation = np.sqrt(max(usual, _variance(changes_D)))
    reach = deviation * special.stdtrit(max(_LEAST_FREEDOM, freedom), 1 - _TAIL)
    # A model may be lost on a few rows, of which the sample has none. They pull it towards 0.
    lost = r * _LOST_ROWS / size / (1 + size / _MANY_ROWS)
    low = r - np.hypot(r - np.tanh(_fisher(r) - reach), max(0, lost))
    high = r + np.hypot(np.tanh(_fisher(r) + reach) - r, min(0, lost))
    low, high = (100 * np.clip([low, high], -1, 1)).tolist()
    return _Estimate(score, low, high, changes_D, size)


def _gap(ours: _Estimate, theirs: _Estimate) -> tuple[float, float]:
    """Returns the interval of `ours` minus `theirs`, which is narrower if they vary together."""
    if ours.size <= _TOO_FEW:
        return ours.low - theirs.high, ours.high - theirs.low
    a, b = (estimate.changes_D - estimate.changes_D.mean() for estimate in (ours, theirs))
    unseen = _UNSEEN_ROWS / ours.size**2  # rows on which only one of the two goes wrong
    together = a @ b / np.sqrt((a @ a + unseen) * (b @ b + unseen))

    def reach(one: float, other: float) -> float:
        return float(np.sqrt(one**2 + other**2 - 2 * together * one * other))

    gap = ours.score - theirs.score
    return (
        gap - reach(ours.score - ours.low, theirs.high - theirs.score),
        gap + reach(ours.high - ours.score, theirs.score - theirs.low),
    )
