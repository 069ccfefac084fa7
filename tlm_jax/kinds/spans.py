"""A task of entities marks spans in each text, and gives each span a type.

A record's label is the start, the end and the type's number of each span in turn. A truth or a
guess is an array of N sets of those triples. Outputs are `TagScores`, and readings N `Reading`s.
"""

import dataclasses
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.kinds import chains, label_names, metrics, scripts
from tlm_jax.kinds.chains import Words
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.label_names import Label, Span
from tlm_jax.kinds.scheme import Array, LossParts, Scheme

MOST_CHARACTERS = 1_000_000  # of a text, all of whose words' scores are in memory at once
MOST_TYPES = 250  # decoding takes time in their square
ROUNDING = 1e-4  # how near to 0 or 1 float32 can tell a probability
_MANY_INSIDE_WORDS = 0.03  # of the spans. Fewer are taken for slips of the hand


class Found(NamedTuple):
    start: int
    end: int
    type: int
    text: str
    confidence: float


@dataclasses.dataclass(frozen=True)
class Reading:
    """Holds the spans that were found in a text, and the confidence of its least sure word."""

    spans: tuple[Found, ...]
    confidence: float = 1.0

    def at_least(self, confidence: float) -> "Reading":
        spans = tuple(span for span in self.spans if span.confidence >= confidence)
        return Reading(spans, self.confidence)


def spans_in(label: Label | None) -> list[Span]:
    return [item for item in label or () if isinstance(item, Span)]


def ends_inside_word(text: str, span: Span) -> bool:
    return scripts.is_inside_word(text, span.start) or scripts.is_inside_word(text, span.end)


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    """Returns the offsets without the spaces at either end."""
    quoted = text[start:end]
    start += len(quoted) - len(quoted.lstrip())
    return start, start + len(quoted.strip())


def _objects(items: Iterable[Any]) -> np.ndarray:
    return np.fromiter(items, object)


def _found(
    text: str, offsets_W2: np.ndarray, tags_W: np.ndarray, confidences_W: np.ndarray
) -> Iterator[Found]:
    """A span is as sure as its least sure word, or as the next word is that it has ended."""
    end = 0
    for first, after in itertools.pairwise(chains.breaks(tags_W).tolist()):
        if not tags_W[first]:
            continue
        # Tokens of bytes may share a character, and a normalizer gives a word none of its accents.
        start, end = max(end, offsets_W2.item(first, 0)), max(end, offsets_W2.item(after - 1, 1))
        while end < len(text) and unicodedata.category(text[end])[0] == "M":
            end += 1
        start, last = trimmed(text, start, end)
        if start < last:
            confidence = float(confidences_W[first : after + 1].min())
            yield Found(start, last, tags_W.item(first) // 2, text[start:last], confidence)


def readings_of(words: Words, tags_W: np.ndarray, confidences_W: np.ndarray) -> np.ndarray:
    """Returns a `Reading` for each text, from valid tags and the confidence of each."""

    def reading(text: str, count: int, end: int) -> Reading:
        own = slice(end - count, end)
        spans = _found(text, words.offsets_W2[own], tags_W[own], confidences_W[own])
        return Reading(tuple(spans), float(confidences_W[own].min(initial=1)))

    counts_N = words.counts_N
    return _objects(map(reading, words.texts, counts_N.tolist(), counts_N.cumsum().tolist()))


def tags_of(offsets_T2: np.ndarray, encoded: Sequence[float], types: int) -> np.ndarray:
    """Returns valid tags for one text's words or tokens. A span has all those that it touches."""
    tags_T = np.zeros(len(offsets_T2), np.int64)
    for start, end, number in np.reshape(encoded, (-1, 3)).astype(np.int64).tolist():
        first = offsets_T2[:, 1].searchsorted(start, "right")
        after = offsets_T2[:, 0].searchsorted(end, "left")
        if number < types and first < after:
            tags_T[first:after] = 2 * number + 2
            tags_T[first] -= 1
    return tags_T


def _class_counts(truth: np.ndarray, guess: np.ndarray, classes: int) -> metrics.ClassCounts:
    def count(answers: np.ndarray) -> np.ndarray:
        types = np.fromiter((span[2] for spans in answers for span in spans), np.int64)
        return np.bincount(types, minlength=classes)

    return metrics.ClassCounts(count(truth & guess), count(truth), count(guess))


@dataclasses.dataclass(frozen=True)
class Spans(Scheme):
    """
    Attributes:
        within_words: whether a span may end inside a word, as where a name takes an ending.
        calibration: the slope and the offset that turn a tag's log-odds into a confidence's.
    """

    kind = "spans"
    metrics = ("f1",)
    problem_type = "token_classification"
    marks_spans = True
    answer_key = "spans"

    within_words: bool = False
    calibration: tuple[float, ...] = (1.0, 0.0)

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in super().to_json().items() if key != "calibration"}

    @classmethod
    def faults(cls, labels: Sequence[Label]) -> dict[Label, str]:
        message = "f1 is the metric of spans. For whole texts, use macro_f1 or micro_f1."
        return {label: message for label in labels if label and not spans_in(label)}

    @classmethod
    def respelt(cls, label: Label, spellings: Mapping[str, str]) -> Label:
        return tuple(Span(span.start, span.end, spellings[span.label]) for span in spans_in(label))

    def for_texts(self, texts: Sequence[str], labels: Sequence[Label]) -> Self:
        rows = zip(texts, labels, strict=True)
        inside = [ends_inside_word(text, span) for text, label in rows for span in spans_in(label)]
        return dataclasses.replace(
            self, within_words=sum(inside) > _MANY_INSIDE_WORDS * len(inside)
        )

    @property
    def is_trivial(self) -> bool:
        return not self.labels

    def encode(self, labels: Sequence[Label]) -> tuple[list[Sequence[float]], tuple[str, ...]]:
        names = list(label_names.count_names(labels))
        numbers, unseen = super().encode(names)
        number = {name: its for name, (its,) in zip(names, numbers, strict=True)}
        triples = ([(s.start, s.end, number[s.label]) for s in spans_in(label)] for label in labels)
        return [[n for triple in row for n in triple] for row in triples], unseen

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("O", *(f"{part}-{name}" for name in self.labels for part in "BI"))

    @property
    def outputs(self) -> int:
        return 1 + 2 * len(self.labels)

    def targets(
        self, slots: int, filled: np.ndarray, values: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Each token is a slot, and its tag is its class."""
        return Classification().targets(slots, filled, values, counts)

    def losses(
        self, parts: LossParts, outputs_BMC: Array, targets: Array, weights: Sequence[float]
    ) -> Array:
        return parts.softmax_cross_entropy(outputs_BMC, targets)

    def readings(self, outputs_NC: Array) -> np.ndarray:
        tags_W = outputs_NC.best_tags()
        chances_W = outputs_NC.chain().expected()[0][np.arange(len(tags_W)), tags_W]
        chances_W = chances_W.clip(ROUNDING, 1 - ROUNDING)
        slope, offset = self.calibration
        logits_W = slope * np.log(chances_W / (1 - chances_W)) + offset
        return readings_of(outputs_NC.words, tags_W, np.exp(-np.logaddexp(0, -logits_W)))

    def label_of(self, reading_C: Any) -> list[dict[str, Any]]:
        return [
            {"start": s.start, "end": s.end, "label": self.labels[s.type], "text": s.text}
            for s in reading_C.spans
        ]

    def as_label(self, reading_C: Any) -> Label:
        return tuple(Span(s.start, s.end, self.labels[s.type]) for s in reading_C.spans)

    def prediction(self, reading_C: Any, has_text: bool) -> dict[str, Any]:
        spans = zip(self.label_of(reading_C), reading_C.spans, strict=True)
        return {"spans": [span | {"confidence": found.confidence} for span, found in spans]}

    def reading_of(self, prediction: Mapping[str, Any]) -> Any:
        spans = (
            Found(s["start"], s["end"], self.labels.index(s["label"]), s["text"], s["confidence"])
            for s in prediction["spans"]
        )
        return Reading(tuple(spans))

    def confidences(self, readings_NC: np.ndarray) -> np.ndarray:
        return np.array([reading.confidence for reading in readings_NC])

    def doubts(self, readings_NC: np.ndarray) -> np.ndarray:
        return -self.confidences(readings_NC)

    def with_thresholds(self, thresholds: Sequence[float]) -> Scheme:
        return dataclasses.replace(self, calibration=tuple(thresholds)) if thresholds else self

    def truth(self, encoded: Sequence[Sequence[float]], classes: int) -> np.ndarray:
        return _objects(frozenset(zip(e[::3], e[1::3], e[2::3], strict=True)) for e in encoded)

    def guess(self, readings_NC: np.ndarray) -> np.ndarray:
        return _objects(frozenset(span[:3] for span in reading.spans) for reading in readings_NC)

    def scores(self, truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
        counts = _class_counts(truth, guess, classes)
        totals = metrics.ClassCounts(*(count.sum(keepdims=True) for count in counts))
        row = totals.table([""])[""]
        return {name: row[name] for name in ("f1", "precision", "recall")}

    def decisions(
        self, answers: Sequence[np.ndarray], classes: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each span that is true or guessed is a decision. So is each text, if it has none."""
        numbers: dict[tuple[int, int, int], int] = {}
        for row, of_row in enumerate(zip(*answers, strict=True)):
            for start, end, _ in sorted(frozenset().union(*of_row)) or [(0, 0, 0)]:
                numbers.setdefault((row, start, end), len(numbers))
        tables = np.zeros((len(answers), len(numbers), classes), bool)
        for table, answer in zip(tables, answers, strict=True):
            for row, spans in enumerate(answer):
                for start, end, number in spans:
                    table[numbers[row, start, end], number] = True
        return np.array([row for row, _, _ in numbers]), list(tables)

    def classes_in(self, answer: Any) -> set[int]:
        return {number for _, _, number in answer}

    def absent(self, truth: np.ndarray) -> list[str]:
        present = set().union(*map(self.classes_in, truth))
        return [name for number, name in enumerate(self.labels) if number not in present]

    def breakdown(
        self, truth: np.ndarray, guess: np.ndarray, names: Sequence[str]
    ) -> dict[str, Any]:
        return {"classes": _class_counts(truth, guess, len(names)).table(names)}

    def mistake_sizes(self, truth: np.ndarray, readings_NC: np.ndarray) -> np.ndarray:
        return np.array([len(spans) for spans in truth ^ self.guess(readings_NC)], float)

    def spell(self, answer: Any, names: Sequence[str]) -> str:
        return ", ".join(names[number] for _, _, number in sorted(answer))

    def spell_in(self, text: Any, answer: Any, names: Sequence[str]) -> str:
        return ", ".join(f"{text[start:end]} ({names[n]})" for start, end, n in sorted(answer))

    def constant_guess(self, counts: Sequence[int], examples: int) -> Any:
        return frozenset()

    def linear_weights(
        self, features_NF: Any, truth: np.ndarray, cost: float, weights_N: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        raise TlmError("A linear model of whole texts cannot mark spans.")
