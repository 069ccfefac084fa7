"""Draws small test sets from populations whose scores are known, and checks the 95% intervals.

Each population has a model, a second model that is just as good, and a worse one. For each metric
and number of test rows, the table gives:

- the lowest share of intervals that cover the truth, among all the populations, for the score and
  for the gap to the worse model;
- the highest share of gaps to the equal model that are called more than chance;
- the mean width of the score's interval, and the median over the populations of that width
  divided by the width of the middle 95% of the sampled scores themselves.
"""

import argparse
import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tlm_jax.kinds import KINDS, Classification, Multilabel, Regression, intervals
from tlm_jax.kinds.scheme import Scheme

_ROWS = 100_000  # of a population
_SHARED = 0.5  # of the rows, on which two models make the same guess


class Population(NamedTuple):
    name: str
    scheme: Scheme
    classes: int
    truth: np.ndarray
    guess: np.ndarray
    equal_guess: np.ndarray
    worse_guess: np.ndarray


class Measures(NamedTuple):
    covered: float
    gap_covered: float
    false_alarms: float
    width: float
    spread: float


def _population(
    name: str, scheme: Scheme, classes: int, truth: np.ndarray, one: np.ndarray, other: np.ndarray
) -> Population:
    """Makes three models from two guesses. Each row is there twice, with the guesses swapped."""
    rng = np.random.default_rng(1)
    other = other.copy()
    same = rng.random(len(truth)) < _SHARED
    other[same] = one[same]
    guess, equal = np.concatenate([one, other]), np.concatenate([other, one])
    worse = equal.copy()
    spoilt = rng.random(len(worse)) < 0.15
    worse[spoilt] = rng.permutation(worse)[spoilt]
    return Population(name, scheme, classes, np.concatenate([truth, truth]), guess, equal, worse)


def _shares(classes: int, skewed: bool) -> np.ndarray:
    """Returns the classes' shares. Skewed ones follow Zipf's law, or are 95% and 5% for two."""
    weights = np.array([19.0, 1.0]) if classes == 2 else 1 / np.arange(1, classes + 1)
    return weights / weights.sum() if skewed else np.full(classes, 1 / classes)


def one_label(classes: int, skewed: bool, skill: float, rows: int = _ROWS) -> Population:
    """Makes a population whose model knows a `skill` of the rows, and fewer in a rare class."""
    rng = np.random.default_rng(0)
    shares = _shares(classes, skewed)
    truth = rng.choice(classes, rows // 2, p=shares)
    knows = skill ** np.sqrt(shares.max() / shares)[truth]
    guesses = [
        np.where(rng.random(len(truth)) < knows, truth, rng.choice(classes, len(truth), p=shares))
        for _ in range(2)
    ]
    name = f"{classes} classes, skewed={skewed}, skill {skill}"
    return _population(name, Classification(), classes, truth, *guesses)


def several_labels(classes: int, skewed: bool, skill: float, rows: int = _ROWS) -> Population:
    """Makes a population with 1.2 labels a row. Its model knows or guesses each row whole."""
    rng = np.random.default_rng(0)
    shares = np.minimum(0.9, 1.2 * _shares(classes, skewed))
    truth, *blind = rng.random((3, rows // 2, classes)) < shares
    knows = skill ** np.sqrt(shares.max() / shares)
    guesses = [np.where(rng.random((len(truth), 1)) < knows, truth, guess) for guess in blind]
    name = f"{classes} labels, skewed={skewed}, skill {skill}"
    return _population(name, Multilabel(), classes, truth, *guesses)


def numbers(shape: str, correlation: float, rows: int = _ROWS) -> Population:
    """Makes a population whose guess is the target plus noise.

    With `uneven` the noise grows with the target, and with `lost` a tenth of the rows have it all.
    """
    rng = np.random.default_rng(0)
    count = rows // 2
    truth = {
        "normal": rng.normal(size=count),
        "uniform": rng.random(count),
        "stars": rng.choice(5, count, p=[0.1, 0.05, 0.1, 0.2, 0.55]),
        "lognormal": rng.lognormal(size=count),
        "heavy": rng.standard_t(5, count),
        "uneven": rng.exponential(size=count),
        "lost": rng.normal(size=count),
    }[shape]
    scale = {"uneven": truth, "lost": 0.1 + (rng.random(count) < 0.1)}.get(shape, np.ones(count))
    scale = scale / np.sqrt(np.mean(scale**2))
    truth = (truth - truth.mean()) / truth.std()
    noises = np.sqrt(1 - correlation**2) * scale * rng.normal(size=(2, count))
    name = f"{shape} targets, correlation {correlation}"
    return _population(name, Regression(), 1, truth, *(correlation * truth + noises))


def grid() -> Iterator[Population]:
    skills = (0.0, 0.5, 0.8, 0.95, 0.99)
    for case in itertools.product((2, 5, 20, 77), (False, True), skills):
        yield one_label(*case)
    for case in itertools.product((3, 28), (False, True), skills):
        yield several_labels(*case)
    shapes = ("normal", "uniform", "stars", "lognormal", "heavy", "uneven", "lost")
    for shape, correlation in itertools.product(shapes, (0.0, 0.5, 0.8, 0.98)):
        yield numbers(shape, correlation)


def measure(
    population: Population, metric: str, sizes: Sequence[int], trials: int, copies: int = 1
) -> Iterator[Measures]:
    """Yields the measures at each number of draws. A draw is there up to `copies` times."""
    _, scheme, classes, truth, guess, equal, worse = population
    rng = np.random.default_rng(2)
    true_score = scheme.scores(truth, guess, classes)[metric]
    true_gap = true_score - scheme.scores(truth, worse, classes)[metric]
    for size in sizes:
        found = []
        scores = []
        for _ in range(trials):
            groups = np.arange(size).repeat(rng.integers(1, copies + 1, size))
            rows = rng.integers(len(truth), size=size)[groups]
            (score, gap), (_, no_gap) = (
                intervals.of(scheme, truth[rows], guess[rows], other[rows], classes, metric, groups)
                for other in (worse, equal)
            )
            assert gap is not None and no_gap is not None
            found.append(
                (
                    score[0] <= true_score <= score[1],
                    gap[0] <= true_gap <= gap[1],
                    not no_gap[0] <= 0 <= no_gap[1],
                    score[1] - score[0],
                )
            )
            scores.append(scheme.scores(truth[rows], guess[rows], classes)[metric])
        spread = np.ptp(np.percentile(scores, (2.5, 97.5)))
        yield Measures._make([*np.mean(found, 0), spread])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[3, 10, 30, 300])
    parser.add_argument("--trials", type=int, default=400, help="test sets from each population")
    parser.add_argument("--copies", type=int, default=1, help="the most copies of a row")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--each", action="store_true", help="print each population's measures too")
    args = parser.parse_args()
    table = collections.defaultdict(list)
    for population in (p for p in grid() if p.scheme.kind in args.kinds):
        for metric in population.scheme.metrics:
            if (population.scheme.kind, metric) == ("classification", "micro_f1"):
                continue  # it equals the accuracy
            found = measure(population, metric, args.sizes, args.trials, args.copies)
            for size, measures in zip(args.sizes, found, strict=True):
                table[population.scheme.kind, metric, size].append(measures)
                if args.each:
                    print(
                        metric, size, *(f"{m:.3f}" for m in measures), population.name, flush=True
                    )
    print("| kind | metric | rows | covered | gap covered | false alarms | width | of the spread |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for (kind, metric, size), rows in table.items():
        covered, gap_covered, false_alarms, width, spread = np.array(rows).T
        ratio = np.median(width[spread > 0] / spread[spread > 0])
        print(
            f"| {kind} | {metric} | {size} | {covered.min():.1%} | {gap_covered.min():.1%} "
            f"| {false_alarms.max():.1%} | {width.mean():.1f} | {ratio:.2f} |"
        )


if __name__ == "__main__":
    main()
