"""The best linear model that the time allows. It comes first, as the job must never do worse."""

import dataclasses
import importlib
import time
from collections.abc import Callable, Mapping

from tlm_jax.linear import features, sampling
from tlm_jax.linear.model import COSTS, LinearModel
from tlm_jax.scoring import mixing
from tlm_jax.scoring.split import Split

_PILOT_ROWS = 600
_PILOT_CHARACTERS = 100_000
_MOST_DEV_ROWS = 5000  # to choose a cost by
_COST_FOR_FEW_ROWS = 1.0
_COST_FOR_MANY_ROWS = 0.3
_SAFETY = 1.4  # a row costs more once the weights have outgrown the caches
_GROWTH = 6  # the most that one timing is trusted for, when the time is short


@dataclasses.dataclass(frozen=True)
class LinearSize:
    """All that the time decides of the linear model."""

    rows: int
    by_characters: bool
    costs: tuple[float, ...]


def _sample(split: Split, rows: int) -> Split:
    return split.take(sampling.rows_of(split.scheme, split.labels, rows))


def fit(splits: Mapping[str, Split], metric: str, size: LinearSize) -> LinearModel:
    train = _sample(splits["train"], size.rows)
    share = len(train) / len(splits["train"])
    dev = splits["dev"].take(splits["dev"].counted)
    dev = _sample(dev, min(_MOST_DEV_ROWS, 1 + round(share * len(dev))))
    return LinearModel.fit(
        train.scheme,
        train.texts,
        train.truth,
        dev.texts,
        lambda outputs: mixing.score_alone(outputs, dev, metric),
        by_characters=size.by_characters,
        costs=size.costs,
    )


class _Trials:
    """Fits models of growing size, and says from the last what the next would take."""

    def __init__(self, splits: Mapping[str, Split], metric: str) -> None:
        self._splits = splits
        self._metric = metric
        characters = {name: features.characters_in(split.texts) for name, split in splits.items()}
        self.characters_a_row = characters.pop("train") / len(splits["train"])
        # To label a held-out row costs less than half of what it costs to learn from one.
        self._held_out_rows = 0.4 * sum(characters.values()) / self.characters_a_row
        self._seconds_a_row = 0.0

    def run(self, size: LinearSize) -> LinearModel:
        began = time.monotonic()
        model = fit(self._splits, self._metric, size)
        self._seconds_a_row = (time.monotonic() - began) / size.rows
        return model

    def rows_in(self, seconds: float) -> int:
        return int(seconds / (_SAFETY * self._seconds_a_row) - self._held_out_rows)


def fit_in_time(
    splits: Mapping[str, Split], metric: str, seconds_left: Callable[[], float]
) -> tuple[LinearModel, LinearSize]:
    """What does not fit is given up in turn: tuning on dev, runs of characters, and rows."""
    for module in ("feature_extraction.text", "linear_model", "svm"):
        importlib.import_module(f"sklearn.{module}")  # now, so that no trial's time counts it

    trials = _Trials(splits, metric)
    train = splits["train"]
    rows = len(train)
    most_by_characters = 1 + int(features.MAX_CHARACTERS / trials.characters_a_row)
    needs_characters = features.lacks_spaces(train.take(train.even_rows(500)).texts)
    if needs_characters:
        rows = min(rows, most_by_characters)
    pilot = min(rows, _PILOT_ROWS, 20 + int(_PILOT_CHARACTERS / trials.characters_a_row))
    # One timing says little of a model that is very much larger.
    steps = [pilot, rows] if rows < 4 * _GROWTH * pilot else [pilot, _GROWTH * pilot, rows]
    tuned = COSTS if len(splits["dev"]) >= mixing.ENOUGH_ROWS else (_COST_FOR_FEW_ROWS,)
    untuned = (_COST_FOR_MANY_ROWS,)
    for costs, share_of_time in ((tuned, 0.3), (untuned, 0.6)):
        for count in steps:
            size = LinearSize(count, rows <= most_by_characters, costs)
            model = trials.run(size)
            if count == rows:
                return model, size
            if trials.rows_in(share_of_time * seconds_left()) < rows:
                break

    size = LinearSize(pilot, needs_characters, untuned)
    while True:
        model = trials.run(size)
        more = min(rows, _GROWTH * size.rows, trials.rows_in(0.85 * seconds_left()))
        if more <= size.rows:
            return model, size
        size = dataclasses.replace(size, rows=more)
