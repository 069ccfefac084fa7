"""The linear model as a member, which reads token ids, and as the baseline, which reads text."""

import dataclasses
import math
from typing import TYPE_CHECKING, Self

import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.model.array_member import ArrayMember, Arrays
from tlm_jax.model.linear import features, sizing
from tlm_jax.model.linear.model import LinearModel
from tlm_jax.model.linear.sizing import LinearSize
from tlm_jax.model.linear.token_features import TokenFeatures
from tlm_jax.model.member import BASELINE, LINEAR, Chunk, FitInputs
from tlm_jax.model.model import Model
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.store.progress import log

if TYPE_CHECKING:
    from tlm_jax.model.onnx.graph import Value
    from tlm_jax.model.onnx.tokens import Tokens

_MOST_ROWS_TIMES_CLASSES = 5_000_000  # of a baseline with no minutes, which then takes a few
_SHARE_OF_MEMBER = 0.5  # of the time that it and the baseline have together
_SHARE_TO_TUNE = 0.15  # of the minutes, at most, since a network makes better use of them

_latest: dict[tuple[object, ...], LinearModel] = {}  # a sweep asks again for every seed


def _fitted(
    inputs: FitInputs, name: str, tokenizer: Vocabulary | None, share: float
) -> tuple[LinearModel, LinearSize]:
    """Returns the best model that its `share` of the time allows, and that model's size."""
    task = inputs.task
    budget = inputs.budget
    if task.folds:  # the job has found time for all of them
        size = sizing.untuned_size(task.splits["train"])
        return sizing.fit(task.splits, task.metric, size, tokenizer), size
    if budget is None:
        size = sizing.whole_size(task.splits)
        counted = task.splits["dev"].counted.tobytes()
        key = (task.origin.fingerprint, task.metric, counted, size, tokenizer and tokenizer.hash)
        if key not in _latest:
            _latest.clear()
            _latest[key] = sizing.fit(task.splits, task.metric, size, tokenizer)
        return _latest[key], size
    step = budget.name_for(name, inputs.run)
    if step in budget.choices:
        size = LinearSize(**budget.choices[step])
        return sizing.fit(task.splits, task.metric, size, tokenizer), size
    reserved = budget.reserved + (1 - share) * (budget.left() - budget.reserved)
    most_to_tune = _SHARE_TO_TUNE * budget.seconds if inputs.trainer else math.inf
    model, size = sizing.fit_in_time(
        task.splits, task.metric, lambda: budget.left() - reserved, tokenizer, most_to_tune
    )
    budget.once(step, lambda: dataclasses.asdict(size))
    return model, size


class Linear(ArrayMember):
    """One that was stored in format 4 or lower reads text, and has no place in a graph."""

    name = LINEAR
    title = "linear model"

    def __init__(self, arrays: Arrays, paired: bool) -> None:
        super().__init__(arrays)
        self._model = LinearModel.from_arrays(arrays, paired)

    @classmethod
    def suits(cls, inputs: FitInputs) -> bool:
        """It is a candidate of a blend, and the model itself if there is no network."""
        is_wanted = inputs.settings.blend or inputs.trainer is None
        return is_wanted and not inputs.task.scheme.marks_spans

    @classmethod
    def _learn(cls, inputs: FitInputs, tokenizer: Vocabulary | None, share: float) -> Arrays:
        model, size = _fitted(inputs, cls.name, tokenizer, share)
        if size.rows < (rows := len(inputs.task.splits["train"])):
            log.warning(
                f"The {cls.title} learns from only {size.rows:,} of the {rows:,} training rows, "
                "to keep within its time and memory."
            )
        return model.to_arrays()

    @classmethod
    def learn(cls, inputs: FitInputs) -> Arrays:
        return cls._learn(inputs, inputs.tokenizer, _SHARE_OF_MEMBER)

    @classmethod
    def of_fitted(cls, arrays: Arrays, inputs: FitInputs) -> Self:
        return cls(arrays, inputs.task.scheme.paired)

    @classmethod
    def load(cls, model: Model) -> Self:
        return cls(cls.stored_arrays(model.run), model.paired)

    def outputs(self, chunk: Chunk) -> np.ndarray:
        reads_tokens = isinstance(self._model.features, TokenFeatures)
        return self._model.outputs(chunk.tokens if reads_tokens else chunk.texts)

    def check_exportable(self, source: str) -> None:
        if not isinstance(self._model.features, TokenFeatures):
            raise TlmError(
                f"The linear model of {source} reads raw text, which a graph cannot. To export "
                "the whole model, run its `tlm fit` command again with --overwrite. If it has a "
                "network, --member network exports that alone."
            )

    def to_graph(self, tokens: "Tokens") -> "Value":
        from tlm_jax.model.linear import token_graph  # it needs the extra

        model = self._model
        assert isinstance(model.features, TokenFeatures)
        weights = model.kernel_FC, model.bias_C
        return token_graph.logits(
            tokens.graph, model.features, *weights, tokens.ids_BL, tokens.mask_BL
        )


class Baseline(Linear):
    """TF-IDF of the raw text, as a user would fit it. It is scored, and is never kept."""

    name = BASELINE
    title = "baseline"

    @classmethod
    def suits(cls, inputs: FitInputs) -> bool:
        train = inputs.task.splits["train"]
        if train.scheme.marks_spans:
            return False
        is_small = len(train) * train.scheme.outputs <= _MOST_ROWS_TIMES_CLASSES
        return bool(is_small or inputs.budget) and features.characters_in(train.texts) > 0

    @classmethod
    def learn(cls, inputs: FitInputs) -> Arrays:
        return cls._learn(inputs, None, 1.0)
