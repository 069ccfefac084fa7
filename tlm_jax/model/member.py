"""What every member of a model does. A new member is a subclass, and an entry in `MEMBERS`."""

from __future__ import annotations

import abc
import dataclasses
import functools
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from tlm_jax.records import packing, windows, words

if TYPE_CHECKING:
    from tlm_jax.config.schema import Settings
    from tlm_jax.kinds.scheme import Array, Scheme
    from tlm_jax.model.model import Model
    from tlm_jax.model.onnx.graph import Value
    from tlm_jax.model.onnx.tokens import Tokens
    from tlm_jax.model.runs.run import Run
    from tlm_jax.model.scoring.split import TaskData
    from tlm_jax.model.timing.budget import Budget
    from tlm_jax.model.trainer import Trainer
    from tlm_jax.records.store import Records
    from tlm_jax.records.vocabulary import TextOrPair, Vocabulary

LINEAR = "linear"
VECTORS = "vectors"
CRF = "crf"
NETWORK = "network"
BASELINE = "baseline"  # it is fitted and scored like a member, and is never kept

# Each member's class, in the order in which they are fitted. The network is last, as it takes all
# the time that is left. They are imported on first use, because only some of them need JAX.
MEMBERS = {
    LINEAR: "tlm_jax.model.linear.member.Linear",
    BASELINE: "tlm_jax.model.linear.member.Baseline",
    VECTORS: "tlm_jax.model.mean_vector.MeanVector",
    "aligner": "tlm_jax.model.aligner.Aligner",
    CRF: "tlm_jax.model.crf.member.Crf",
    NETWORK: "tlm_jax.model.network.TrainedNetwork",
}


def class_of(name: str) -> type[Member]:
    module, _, class_name = MEMBERS[name].rpartition(".")
    return getattr(importlib.import_module(module), class_name)


@dataclasses.dataclass(frozen=True)
class Chunk:
    """Texts or pairs that the members read together. They are tokenized once, if at all.

    A text's tokens are cut at `limit`, and of a pair the longer text's first. A `scheme` of spans
    reads them all, as `tokenized`.
    """

    texts: Sequence[TextOrPair]
    tokenizer: Vocabulary | None
    limit: int | None
    scheme: Scheme | None = None

    @property
    def marks_spans(self) -> bool:
        return bool(self.scheme and self.scheme.marks_spans)

    @functools.cached_property
    def tokenized(self) -> words.Tokenized:
        assert self.tokenizer and self.scheme
        return words.tokenized(list(map(str, self.texts)), self.tokenizer, self.scheme)

    @functools.cached_property
    def tokens(self) -> list[list[int]]:
        tokenizer = self.tokenizer
        limit = self.limit
        assert tokenizer
        if self.marks_spans:
            return self.tokenized.lists()
        if limit is None:
            return tokenizer.encode(self.texts)
        start = functools.partial(tokenizer.start_of, tokens=windows.limit_for(limit))
        starts = [
            start(t) if isinstance(t, str) else (start(t[0]), start(t[1])) for t in self.texts
        ]
        return [
            packing.truncate(ids, limit, tokenizer.sep, paired=not isinstance(text, str))
            if len(ids) > limit
            else ids
            for text, ids in zip(starts, tokenizer.encode(starts), strict=True)
        ]


@dataclasses.dataclass(frozen=True)
class FitInputs:
    """All that a member may be fitted with, for one task.

    Attributes:
        run: the task's own.
        budget: None if the job has no minutes to keep to.
        records, trainer: None if the minutes are too few for a network.
    """

    settings: Settings
    task: TaskData
    tokenizer: Vocabulary
    run: Run
    budget: Budget | None
    records: Records | None
    trainer: Trainer | None

    @property
    def limit(self) -> int:
        """The most tokens of a text that any member reads."""
        return windows.limit_for(self.settings.rows.task_length)

    def chunk(self, texts: Sequence[TextOrPair]) -> Chunk:
        return Chunk(texts, self.tokenizer, self.limit, self.task.scheme)


class Member(abc.ABC):
    """One of the predictors whose outputs a model mixes."""

    @classmethod
    @abc.abstractmethod
    def fit(cls, inputs: FitInputs) -> Self | None:
        """Fits one within the budget, or returns None if it does not suit the job.

        Every host fits the network. The first alone fits the others, and beside an accelerator it
        does so on a thread, while the network trains.
        """

    @classmethod
    @abc.abstractmethod
    def load(cls, model: Model) -> Self:
        """Reads the member from the model's run."""

    @abc.abstractmethod
    def save(self, run: Run) -> None: ...

    @abc.abstractmethod
    def outputs(self, chunk: Chunk) -> Array:
        """Returns [N, C] logits, a regression's values in standard deviations, or `TagScores`."""

    @property
    def transitions(self) -> Array:
        """Gives those of its `TagScores`, which no text changes."""
        return 0.0

    @property
    @abc.abstractmethod
    def size_in_bytes(self) -> int: ...

    def check_exportable(self, source: str) -> None:  # noqa: B027  most members are
        """Raises if it has no part in a graph."""

    @abc.abstractmethod
    def to_graph(self, tokens: Tokens) -> Value:
        """Adds what `outputs` computes to an ONNX graph, and returns that value."""

    def held_out_outputs(self, split: str, inputs: FitInputs) -> Array:
        """Returns the outputs for dev or test, of the job that has just fitted it."""
        return self.outputs(inputs.chunk(inputs.task.splits[split].texts))

    def facts(self) -> dict[str, Any]:
        """Returns what the fitting of this member adds to `results.json`."""
        return {}
