"""How a score grows with the labelled rows, by a model of words that is quick to fit again."""

import warnings

import numpy as np

from tlm_jax.model import mixing
from tlm_jax.model.linear import features, sampling, suspects
from tlm_jax.model.scoring.split import Split, TaskData
from tlm_jax.read.tasks import known
from tlm_jax.read.tasks.row_facts import GROUP

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_FOLDS = 3
_FEWEST_ROWS = 10
_FEWEST_SAMPLED = 400
_MOST_DEV_ROWS = 3000
_MOST_WEIGHTS = 5_000_000
_COST = 1.0


def _scores(train: Split, dev: Split, metric: str) -> list[float]:
    """Returns the score on dev after each share of train, or NaN where that has one label only."""
    scheme = train.scheme
    by_characters = features.lacks_spaces(train.texts)
    most = _MOST_WEIGHTS // scheme.outputs
    fitted, matrix_NF = features.Features.fit(train.texts, scheme.paired, by_characters, most)
    dev_NF = fitted(dev.texts)
    order = np.random.default_rng(0).permutation(len(train))
    scores = []
    for share in _SHARES:
        rows = order[: round(share * len(train))]
        truth = train.truth[rows]
        if len(rows) < _FEWEST_ROWS or (truth == truth[:1]).all():
            scores.append(np.nan)
            continue
        with warnings.catch_warnings(action="ignore"):  # of convergence
            kernel_FC, bias_C = scheme.linear_weights(matrix_NF[rows], truth, _COST)
        scores.append(mixing.score_alone(dev_NF @ kernel_FC + bias_C, dev, metric))
    return scores


def _folds(rows: Split) -> list[tuple[Split, Split]]:
    """Returns rows to learn from and rows to score, in turn. Copies of a text share a fold."""
    folds = rows.facts.get(GROUP, known.hashes_of(rows.texts)) % _FOLDS
    sides = ((np.flatnonzero(folds != n), np.flatnonzero(folds == n)) for n in np.unique(folds))
    return [(rows.take(learnt), rows.take(unseen)) for learnt, unseen in sides if len(learnt)]


def of(task: TaskData, seconds: float) -> list[dict[str, float]]:
    """Returns the `rows` and the `dev` score of each point. A large task gives only a sample.

    A small dev would hide the curve in its noise, so train is then cross-validated in its place.
    """
    train, dev = task.splits["train"], task.splits["dev"]
    a_row = suspects.seconds_a_row(task.scheme, train.take(train.even_rows(500)).texts)
    rows = max(_FEWEST_SAMPLED, int(seconds / a_row))
    if task.folds or len(dev.counted) < mixing.ENOUGH_ROWS:
        pairs = _folds(sampling.sample(train, rows))
    else:
        dev = sampling.sample(dev.take(dev.counted), min(rows, _MOST_DEV_ROWS))
        pairs = [(sampling.sample(train, rows), dev)]
    if not all(features.characters_in(learnt.texts) for learnt, _ in pairs) or not pairs:
        return []
    scores = np.mean([_scores(*pair, task.metric) for pair in pairs], axis=0)
    return [
        {"rows": round(share * len(pairs[0][0])), "dev": score}
        for share, score in zip(_SHARES, scores.tolist(), strict=True)
        if not np.isnan(score)
    ]
