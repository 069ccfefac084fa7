"""The trained model: a tokenizer, members and their mix. Every use of a model goes through it."""

import dataclasses
import functools
import heapq
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tlm_jax.config import arguments
from tlm_jax.errors import TlmError
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model import explaining, member
from tlm_jax.model.familiarity import Familiarity
from tlm_jax.model.member import NETWORK, Chunk, Member
from tlm_jax.model.mixing import Mix
from tlm_jax.model.runs import memory, predictions
from tlm_jax.model.runs.predictions import Prediction
from tlm_jax.model.runs.run import BLEND_FILE, Results, Run
from tlm_jax.model.scoring.split import Origin
from tlm_jax.read.tables import as_given, clean_text
from tlm_jax.read.tasks.cutting import Earlier
from tlm_jax.records.vocabulary import TextOrPair, Vocabulary
from tlm_jax.store import exports, migrations, runners, storage

if TYPE_CHECKING:
    from tlm_jax.model.network import TrainedNetwork

Texts = Iterable[str | Sequence[str]]

_CHUNK_TEXTS = 4096
_CHUNK_CHARS = 8 << 20


def check_answer_options(
    top_k: int | None, min_confidence: float | None, explain: int | None
) -> None:
    for name, count in {"top_k": top_k, "explain": explain}.items():
        if count is not None and count < 1:
            raise TlmError(f"{name} must be at least 1, not {count}.")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise TlmError(f"min_confidence must be from 0 to 1, not {min_confidence:g}.")


def _as_given(text: Any) -> TextOrPair:
    """Returns a text that has been checked, with its own characters and spaces."""
    if isinstance(text, list | tuple | np.ndarray):
        return str(_as_given(text[0])), str(_as_given(text[1]))
    return text if isinstance(text, str) else clean_text(text)


def _check_is_a_column(texts: Texts) -> None:
    if isinstance(texts, str | bytes):
        raise TlmError("texts must be a list of texts, as in [text].")
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):  # these iterate over names
        raise TlmError('texts must be one column of a table, as in table["text"].')


@dataclasses.dataclass(eq=False, repr=False)
class Model:
    """What `load` returns. Its public names are `predict`, `stream`, `embed`, `labels` and `kind`.

    Attributes:
        source: what it was opened from, for messages.
        schemes: one for each task head. An encoder has none, and a shared checkpoint several.
        tokenizer: None if the model came without one, or has no member that needs one.
        members: by name, those that have been read so far.
        mix: how the members' outputs become the model's.
        run: the one that it is stored in, if it is ours.
        config: that run's, by dotted key.
        results: that run's, if they hold this model's scores.
        limit: the most tokens of a text that it reads. A model of format 4 or lower may have none.
        familiarity: lowers its confidence in a text that is unlike its training texts.
    """

    source: str
    schemes: tuple[Scheme, ...]
    tokenizer: Vocabulary | None
    members: dict[str, Member]
    mix: Mix
    origin: Origin = dataclasses.field(default_factory=Origin)
    run: Run | None = None
    config: dict[str, Any] = dataclasses.field(default_factory=dict)
    results: Results = dataclasses.field(default_factory=dict)
    limit: int | None = None
    familiarity: Familiarity | None = None

    @property
    def scheme(self) -> Scheme:
        """What the model's one task head predicts."""
        if not self.schemes:
            raise TlmError(
                f"{self.source} has no task head. Train one with --config finetune and init_from."
            )
        if len(self.schemes) > 1:
            raise TlmError(
                f"{self.source} has a head for each of several tasks. Name one: RUN/tasks/NAME."
            )
        return self.schemes[0].with_thresholds(self.mix.thresholds)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes. A regression has none."""
        return self.scheme.labels

    @property
    def kind(self) -> str:
        """`classification`, `multilabel`, `regression` or `spans`."""
        return self.scheme.kind

    @property
    def paired(self) -> bool:
        return bool(self.schemes) and self.schemes[0].paired

    @property
    def marks_spans(self) -> bool:
        return len(self.schemes) == 1 and self.schemes[0].marks_spans

    @property
    def may_take_pairs(self) -> bool:
        """An imported model does not say what it was trained on."""
        return self.paired or not (self.origin.fingerprint or self.marks_spans)

    @property
    def width(self) -> int:
        """The size of the vectors that `embed` gives."""
        if self.marks_spans:
            raise TlmError(f"{self.source} marks spans, and so has no vector for a whole text.")
        return self._width

    @property
    def _width(self) -> int:
        return self.network.spec.width

    @property
    def scores(self) -> Results:
        """The `metric`, `dev` and `test` that its run gave it, if any, and their `intervals`."""
        results = self.results
        is_alone = self.mix.weights.keys() == {NETWORK}
        if is_alone and results.get("choice", NETWORK) != NETWORK:  # the run kept another
            results = {"metric": results["metric"], **results["network"]}
        return {
            key: results[key] for key in ("metric", "dev", "test", "intervals") if key in results
        }

    @property
    def size_in_bytes(self) -> int:
        """That of the weights which predicting needs."""
        return sum(self.member(name).size_in_bytes for name in self.mix.weights)

    @functools.cached_property
    def earlier(self) -> Earlier:
        """The rows that the model's run was trained on and held out, as far as it can tell."""
        return memory.splits_of(self.run)

    def member(self, name: str) -> Member:
        """Returns a member that the run has, whether or not the mix gives it any weight."""
        if name not in self.members:
            self.members[name] = member.class_of(name).load(self)
        return self.members[name]

    @property
    def network(self) -> "TrainedNetwork":
        return cast("TrainedNetwork", self.member(NETWORK))

    def save(self, run: Run) -> None:
        """Stores the members and their mix."""
        for its_member in self.members.values():
            its_member.save(run)
        fields = {
            "format_version": migrations.version_of(BLEND_FILE),
            "scheme": self.schemes[0].to_json(),
            "origin": dataclasses.asdict(self.origin),
            "vocabulary": self.tokenizer.hash if self.tokenizer else "",
            "limit": self.limit,
            "familiarity": self.familiarity and self.familiarity.to_json(),
            **dataclasses.asdict(self.mix),
        }
        run.write(BLEND_FILE, storage.json_bytes(fields))

    def threshold_files(self) -> dict[str, bytes]:
        """Returns the file that an export of a multi-label model has beside its others."""
        if not self.scheme.takes_lists:
            return {}
        thresholds = self.mix.thresholds or [0.5] * self.scheme.outputs
        return {exports.THRESHOLDS_FILE: storage.json_bytes(thresholds)}

    def _clean(self, text: str | Sequence[str]) -> TextOrPair:
        if isinstance(text, Mapping):
            raise TlmError("Give texts, or pairs of them, and not whole rows as dictionaries.")
        is_pair = isinstance(text, list | tuple | np.ndarray)
        if is_pair and len(text) != 2:
            raise TlmError(f"A pair must have two texts, not {len(text)}.")
        if is_pair != self.paired and not (is_pair and self.may_take_pairs):
            wanted = "pairs of texts" if self.paired else "single texts"
            raise TlmError(f"This model was trained on {wanted}, and takes only those.")
        if self.marks_spans:
            readable = as_given(text)
            return str(text) if isinstance(text, str) else readable
        return (clean_text(text[0]), clean_text(text[1])) if is_pair else clean_text(text)

    def chunk(self, texts: Sequence[TextOrPair]) -> Chunk:
        return Chunk(
            texts, self.tokenizer, self.limit, self.schemes[0] if len(self.schemes) == 1 else None
        )

    def _chunks(self, texts: Texts) -> Iterator[Chunk]:
        """Yields the texts checked and cleaned, in chunks of bounded size."""
        chunk: list[TextOrPair] = []
        chars = 0
        most_chars = _CHUNK_CHARS // self.scheme.outputs if self.marks_spans else _CHUNK_CHARS
        for text in map(self._clean, texts):
            chunk.append(text)
            chars += len(text) if isinstance(text, str) else sum(map(len, text))
            if len(chunk) == _CHUNK_TEXTS or chars > most_chars:
                yield self.chunk(chunk)
                chunk = []
                chars = 0
        if chunk:
            yield self.chunk(chunk)

    def _finite(self, array: np.ndarray) -> np.ndarray:
        if not np.isfinite(array).all():  # finite weights can still overflow
            raise TlmError(
                f"{self.source} gives NaN or infinite outputs, so its weights are damaged. "
                "Restore it from a copy, or train it again."
            )
        return array

    def _readings_of(self, chunk: Chunk) -> np.ndarray:
        members = {name: self.member(name).outputs(chunk) for name in self.mix.weights}
        return self.scheme.readings(self._finite(self.mix.outputs(members)))

    def _vectors_of(self, chunk: Chunk) -> np.ndarray:
        return self._finite(self.network.vectors(chunk))

    def readings(self, texts: Texts) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each chunk's probabilities or values, and whether each of its rows has text."""

        def tokenized(chunk: Chunk) -> Chunk:
            if self.tokenizer:
                _ = chunk.tokens  # while the members are busy with the chunk before
            return chunk

        chunks = self._chunks(texts)
        first = list(itertools.islice(chunks, 1))  # a few texts do not wait for a thread to start
        later = runners.map_threads(tokenized, chunks, 1, ahead=1)
        for chunk in itertools.chain(first, later):
            yield self._readings_of(chunk), predictions.has_text(chunk.texts)

    def all_readings(self, texts: Texts) -> np.ndarray:
        """Returns the [N, C] probabilities or values of all the texts, or their N spans."""
        found = [readings for readings, _ in self.readings(texts)]
        return np.concatenate(found) if found else np.empty((0, self.scheme.outputs))

    def vectors(self, texts: Texts) -> Iterator[np.ndarray]:
        """Yields float32 [N, D] for each chunk. An empty text gets zeros."""
        for chunk in self._chunks(texts):
            vectors_ND = self._vectors_of(chunk)
            vectors_ND[~predictions.has_text(chunk.texts)] = 0
            yield vectors_ND

    def confidences(self, texts: Texts, readings_NC: np.ndarray) -> np.ndarray:
        """Returns the [N] numbers that `min_confidence` is held against. A regression has none."""
        confidences_N = self.scheme.confidences(readings_NC)
        if self.familiarity is None:
            return confidences_N
        return self.familiarity.lowered(confidences_N, np.concatenate(list(self.vectors(texts))))

    def _answers(
        self, texts: Texts, top_k: int | None, least: float, explain: int | None
    ) -> Iterator[Prediction]:
        """A row that abstains has no label, and unlike one with no text has probabilities."""
        scheme = self.scheme
        texts, given = itertools.tee(texts)
        for readings_NC, has_text in self.readings(texts):
            own = list(itertools.islice(given, len(has_text)))
            unsure = (
                self.confidences(own, readings_NC) < least if least else np.zeros_like(has_text)
            )
            rows = predictions.rows(scheme, readings_NC, has_text)
            if explain:
                its = [
                    _as_given(t) if is_text else ""
                    for t, is_text in zip(own, has_text, strict=True)
                ]
                found = explaining.explain(scheme, self.all_readings, its, readings_NC, explain)
                rows = (row | {"explanation": why} for row, why in zip(rows, found, strict=True))
            for row, abstains in zip(rows, unsure.tolist(), strict=True):
                if abstains:
                    row["label"] = None
                if top_k:
                    by_class = row["probabilities"]
                    best = heapq.nlargest(top_k, by_class, key=by_class.get)
                    row["probabilities"] = {name: by_class[name] for name in best}
                yield row

    def _spans(self, texts: Texts, least: float) -> Iterator[Prediction]:
        scheme = self.scheme
        for readings, _ in self.readings(texts):
            yield from (scheme.prediction(reading.at_least(least), True) for reading in readings)

    def check_suits(self, **options: float | None) -> None:
        """Refuses the options of `predict` that do not apply to this kind of model."""
        for name in (name for name, value in options.items() if value is not None):
            if self.marks_spans and name != "min_confidence":
                raise TlmError(f"{name} is for labels of whole texts, and this model marks spans.")
            if name != "explain" and not self.labels:
                raise TlmError(f"{name} needs classes, and this model is a {self.kind}.")

    @arguments.checked
    def stream(
        self,
        texts: Texts,
        *,
        top_k: int | None = None,
        min_confidence: float | None = None,
        explain: int | None = None,
    ) -> Iterator[Prediction]:
        """Predicts for any number of texts, in order and in bounded memory."""
        _check_is_a_column(texts)
        check_answer_options(top_k, min_confidence, explain)
        self.check_suits(top_k=top_k, min_confidence=min_confidence, explain=explain)
        if self.marks_spans:
            return self._spans(texts, min_confidence or 0)
        return self._answers(texts, top_k, min_confidence or 0, explain)

    @arguments.checked
    def predict(
        self,
        texts: Texts,
        *,
        top_k: int | None = None,
        min_confidence: float | None = None,
        explain: int | None = None,
    ) -> list[Prediction]:
        """Returns `{"label": …, "probabilities": {name: number}}` for each text or pair.

        The label is a name, a list of names in a multi-label task, or a number in a regression.
        That of an empty text is None. A model of entities returns `{"spans": […]}`, each with its
        `start`, `end`, `label`, `text` and `confidence`.

        Args:
            texts: texts, or pairs of them.
            top_k: keep only so many probabilities, the largest first.
            min_confidence: give the label None, or no span, where the model is less sure.
            explain: add `explanation`, the `text` and `weight` of so many deciding phrases.
        """
        return list(self.stream(texts, top_k=top_k, min_confidence=min_confidence, explain=explain))

    @arguments.checked
    def embed(self, texts: Texts) -> np.ndarray:
        """Returns float32 [texts, width]: what the task head reads, or 0 for an empty text."""
        _check_is_a_column(texts)
        nothing = np.empty((0, self.width), np.float32)
        return np.concatenate([nothing, *self.vectors(texts)])
