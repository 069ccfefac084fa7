"""Fits the best linear model that the time allows: on token ids, or with no tokenizer on text."""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any

from tlm_jax.model import mixing
from tlm_jax.model.linear import features, sampling
from tlm_jax.model.linear.model import COSTS, LinearModel
from tlm_jax.model.linear.token_features import TokenFeatures
from tlm_jax.model.member import Chunk
from tlm_jax.model.scoring.split import Split
from tlm_jax.records import windows
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.store import clock

_PILOT_ROWS = 600
_PILOT_CHARACTERS = 100_000
_MOST_DEV_ROWS = 5000  # to choose a cost by
_COST_FOR_FEW_ROWS = 1.0
_COST_FOR_MANY_ROWS = 0.3
_SAFETY = 1.4  # a row costs more once the weights have outgrown the caches
_GROWTH = 6  # the most that one timing is trusted for, when the time is short


@dataclasses.dataclass(frozen=True)
class LinearSize:
    """Holds all that the time decides of the linear model."""

    rows: int
    by_characters: bool
    costs: tuple[float, ...]


def fit(
    splits: Mapping[str, Split], metric: str, size: LinearSize, tokenizer: Vocabulary | None = None
) -> LinearModel:
    train = sampling.sample(splits["train"], size.rows)
    share = len(train) / len(splits["train"])
    dev = splits["dev"].take(splits["dev"].counted)
    dev = sampling.sample(dev, min(_MOST_DEV_ROWS, 1 + round(share * len(dev))))
    rows: list[Any] = [train.texts, dev.texts]
    fit_features: Any = functools.partial(features.Features.fit, rows[0])
    if tokenizer:
        rows = [Chunk(texts, tokenizer, windows.limit_for(0)).tokens for texts in rows]
        fit_features = functools.partial(TokenFeatures.fit, rows[0], tokenizer)
    return LinearModel.fit(
        train.scheme,
        functools.partial(fit_features, train.scheme.paired, size.by_characters),
        train.truth,
        rows[1],
        lambda outputs: mixing.score_alone(outputs, dev, metric),
        size.costs,
        train.weights,
    )


def whole_size(splits: Mapping[str, Split]) -> LinearSize:
    """Returns the size that no clock has cut."""
    train = splits["train"]
    rows = len(train)
    most_by_characters = 1 + features.MAX_CHARACTERS * rows // features.characters_in(train.texts)
    if _needs_characters(train):
        rows = min(rows, most_by_characters)
    costs = COSTS if len(splits["dev"]) >= mixing.ENOUGH_ROWS else (_COST_FOR_FEW_ROWS,)
    return LinearSize(rows, rows <= most_by_characters, costs)


def untuned_size(train: Split) -> LinearSize:
    """Returns the size of a model of few rows, for which dev chooses nothing."""
    return LinearSize(len(train), True, (_COST_FOR_FEW_ROWS,))


def _needs_characters(train: Split) -> bool:
    return features.lacks_spaces(train.take(train.even_rows(500)).texts)


class _Trials:
    """Fits models of growing size, and says from the last what the next would take."""

    def __init__(
        self, splits: Mapping[str, Split], metric: str, tokenizer: Vocabulary | None
    ) -> None:
        self._fit = functools.partial(fit, splits, metric, tokenizer=tokenizer)
        characters = {name: features.characters_in(split.texts) for name, split in splits.items()}
        self.characters_a_row = characters.pop("train") / len(splits["train"])
        # To label a held-out row costs less than half of what it costs to learn from one.
        self._held_out_rows = 0.4 * sum(characters.values()) / self.characters_a_row
        self._seconds_a_row = 0.0

    def run(self, size: LinearSize) -> LinearModel:
        began = clock.now()
        model = self._fit(size)
        self._seconds_a_row = max(clock.now() - began, 1e-6) / size.rows
        return model

    def rows_in(self, seconds: float) -> int:
        return int(seconds / (_SAFETY * self._seconds_a_row) - self._held_out_rows)


def fit_in_time(
    splits: Mapping[str, Split],
    metric: str,
    seconds_left: Callable[[], float],
    tokenizer: Vocabulary | None = None,
    most_to_tune: float = math.inf,
) -> tuple[LinearModel, LinearSize]:
    """Gives up in turn what does not fit: tuning on dev, runs of characters, and rows."""
    for module in ("feature_extraction.text", "linear_model", "svm"):
        importlib.import_module(f"sklearn.{module}")  # now, so that no trial's time counts it

    trials = _Trials(splits, metric, tokenizer)
    whole = whole_size(splits)
    rows = whole.rows
    pilot = min(rows, _PILOT_ROWS, 20 + int(_PILOT_CHARACTERS / trials.characters_a_row))
    # One timing says little of a model that is very much larger.
    steps = [pilot, rows] if rows < 4 * _GROWTH * pilot else [pilot, _GROWTH * pilot, rows]
    untuned = (_COST_FOR_MANY_ROWS,)
    for costs, share_of_time, most in ((whole.costs, 0.5, most_to_tune), (untuned, 0.6, math.inf)):
        for count in steps:
            size = LinearSize(count, whole.by_characters, costs)
            model = trials.run(size)
            if count == rows:
                return model, size
            if trials.rows_in(min(most, share_of_time * seconds_left())) < rows:
                break

    size = LinearSize(pilot, _needs_characters(splits["train"]), untuned)
    while True:
        model = trials.run(size)
        more = min(rows, _GROWTH * size.rows, trials.rows_in(0.85 * seconds_left()))
        if more <= size.rows:
            return model, size
        size = dataclasses.replace(size, rows=more)
