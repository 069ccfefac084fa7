"""Defines all that differs between kinds of task, from reading a label to scoring a prediction.

Shapes: N examples, B rows, M slots of a row, C outputs of the head.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from tlm_jax.kinds import label_names
from tlm_jax.kinds.label_names import Label

Array = Any  # NumPy's on the host, and JAX's once it is on the devices
LOGITS_A_MARGIN = 3.0  # roughly turns a support vector machine's margin into log-odds
_LEAST_PROBABILITY = 1e-30


def log_odds(of: np.ndarray, against: np.ndarray) -> np.ndarray:
    return np.log((of + _LEAST_PROBABILITY) / (against + _LEAST_PROBABILITY))


class LossParts(NamedTuple):
    """Lends a kind the functions to write its loss with, so that reading a task needs no JAX."""

    numpy: Any
    softmax_cross_entropy: Callable[[Array, Array], Array]  # of logits and class numbers
    sigmoid_cross_entropy: Callable[[Array, Array], Array]  # of logits and 0s or 1s


@dataclasses.dataclass(frozen=True)
class Scheme(abc.ABC):
    """Says what one task predicts. The methods with a body suit a kind whose labels name classes.

    Attributes:
        kind: its name in `task.kind` and in stored folders.
        metrics: those that it can be scored by. The first is its default.
        problem_type: its name in a config of transformers.
        takes_lists: whether an example may have any number of labels.
        marks_spans: whether the head gives outputs for each token, and not for each text.
        answer_key: under which a prediction has its answer.
        labels: the classes of the training split, in the order of the head's outputs.
        paired: whether an example has two texts.
        mean, deviation: the head's outputs are in these units.
        class_names: those that the training file gave to the labels 0, 1, 2…, if it gave any.
    """

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    problem_type: ClassVar[str]
    takes_lists: ClassVar[bool] = False
    marks_spans: ClassVar[bool] = False
    answer_key: ClassVar[str] = "label"

    labels: tuple[str, ...] = ()
    paired: bool = False
    mean: float = 0.0
    deviation: float = 1.0
    class_names: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        fields = {"kind": self.kind, **dataclasses.asdict(self)}
        if not self.class_names:
            del fields["class_names"]
        return fields

    # Reading labels.

    @classmethod
    def recognises(cls, labels: Sequence[Label]) -> bool:
        """Returns whether a task with these labels is of this kind, if the user has not said."""
        return False

    @classmethod
    def faults(cls, labels: Sequence[Label]) -> dict[Label, str]:
        """Returns the labels that this kind cannot take, each with what to tell the user."""
        return {}

    @classmethod
    @abc.abstractmethod
    def respelt(cls, label: Label, spellings: Mapping[str, str]) -> Label:
        """Returns the label in this kind's form, with each name in its main spelling."""

    @classmethod
    def strata(cls, labels: Sequence[Label]) -> Sequence[object]:
        """Returns a stratum for each example. The rules 1 and 2 give each split a share of each."""
        counts = label_names.count_names(labels)
        rarest = {
            label: min(label_names.names_in(label), key=lambda n: (counts[n], n), default="")
            for label in set(labels)
        }
        return [rarest[label] for label in labels]

    @classmethod
    def of(cls, labels: Sequence[Label], paired: bool) -> Self:
        """Returns the scheme of a training split with these labels."""
        return cls(label_names.in_order(label_names.count_names(labels)), paired)

    def for_texts(self, texts: Sequence[str], labels: Sequence[Label]) -> Self:
        """Returns the scheme with whatever it must learn from the training texts themselves."""
        return self

    def numbered_as(self, class_names: Sequence[str]) -> Self:
        """Returns the scheme with its classes in the order in which the file numbers them."""
        if not class_names or not self.labels:
            return self
        position = {name: i for i, name in enumerate(class_names)}
        found = label_names.matches(self.labels, position)
        number = {name: position[match] for name, match in found.items()}
        labels = sorted(self.labels, key=lambda name: number.get(name, len(position)))
        return dataclasses.replace(self, labels=tuple(labels), class_names=tuple(class_names))

    @property
    def is_trivial(self) -> bool:
        """Says whether the training split leaves nothing to tell apart."""
        return len(self.labels) < 2

    def encode(self, labels: Sequence[Label]) -> tuple[list[Sequence[float]], tuple[str, ...]]:
        """Returns each label as a record holds it, and the classes that the scheme lacks.

        Those are numbered after its own.
        """
        used = label_names.count_names(labels)
        found = label_names.matches(used, self.labels)
        unseen = label_names.in_order(name for name in used if name not in found)
        number = {name: i for i, name in enumerate(self.labels + unseen)}
        names = map(label_names.names_in, labels)
        return [sorted({number[found.get(name, name)] for name in row}) for row in names], unseen

    # Training.

    @property
    def outputs(self) -> int:
        """Gives C, the size of the head."""
        return len(self.labels)

    @property
    def output_names(self) -> tuple[str, ...]:
        """Names each output, in a kind that has classes."""
        return self.labels

    @abc.abstractmethod
    def targets(
        self, slots: int, filled: np.ndarray, values: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Returns the loss's targets for all slots. Those `filled` have `counts` of `values`."""

    def class_weights(self, counts: Sequence[int], examples: int) -> tuple[float, ...]:
        """Returns a weight for each class, from its count among so many training examples."""
        return ()

    def example_weights(self, parts: LossParts, targets: Array, weights: Sequence[float]) -> Array:
        """Returns the examples' weights, as [B, M] or a number. `weights` are by class, if any."""
        return 1.0

    @abc.abstractmethod
    def losses(
        self, parts: LossParts, outputs_BMC: Array, targets: Array, weights: Sequence[float]
    ) -> Array:
        """Returns the loss of each example, as [B, M]."""

    # Predicting.

    @abc.abstractmethod
    def readings(self, outputs_NC: Array) -> np.ndarray:
        """Returns the [N, C] numbers that a user is given, such as probabilities."""

    @abc.abstractmethod
    def label_of(self, reading_C: list[float]) -> Any:
        """Returns the `label` of the prediction that has this reading."""

    def as_label(self, reading_C: list[float]) -> Label:
        """Returns that label in the form in which a task's reader gives it."""
        answer = self.label_of(reading_C)
        return tuple(answer) if isinstance(answer, list) else str(answer)

    def prediction(self, reading_C: list[float], has_text: bool) -> dict[str, Any]:
        """Returns what a user is given for one text."""
        if not has_text:
            return {"label": None, "probabilities": {}}
        by_class = dict(zip(self.labels, reading_C, strict=True)) if self.labels else {}
        return {"label": self.label_of(reading_C), "probabilities": by_class}

    def confidences(self, readings_NC: np.ndarray) -> np.ndarray:
        """Returns the [N] probabilities of the guesses, in a kind that has classes."""
        return readings_NC.max(-1)

    def doubts(self, readings_NC: np.ndarray) -> np.ndarray:
        """Returns [N] numbers that are the higher, the nearer a guess is to being another."""
        two_N2 = np.partition(readings_NC, -2, axis=-1)[:, -2:]
        return two_N2[:, 0] - two_N2[:, 1]

    def support(self, readings_NC: np.ndarray, answers_NC: np.ndarray) -> np.ndarray:
        """Returns the [N] log-odds that the readings give to the guesses of other readings."""
        is_guess_NC = np.arange(self.outputs) == answers_NC.argmax(-1)[:, None]
        return log_odds((readings_NC * is_guess_NC).sum(-1), (readings_NC * ~is_guess_NC).sum(-1))

    def threshold_choices(self, truth: np.ndarray, readings_NC: np.ndarray) -> list[list[float]]:
        """Returns the thresholds worth trying on these examples, if this kind decides by any."""
        return []

    def with_thresholds(self, thresholds: Sequence[float]) -> "Scheme":
        """Returns a scheme that decides by these thresholds, or this one if there are none."""
        return self

    def reading_of(self, prediction: Mapping[str, Any]) -> list[float]:
        """Returns the reading that a stored prediction was made from."""
        return [prediction["probabilities"].get(name, 0.0) for name in self.labels]

    # Scoring. `truth` and `guess` have one form, which is the kind's own.

    @abc.abstractmethod
    def truth(self, encoded: Sequence[Sequence[float]], classes: int) -> np.ndarray:
        """Returns the encoded labels as an array. `classes` also counts those the scheme lacks."""

    @abc.abstractmethod
    def guess(self, readings_NC: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def scores(self, truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
        """Returns each of `metrics`, up to 100. A score that is undefined is 0."""

    def decisions(
        self, answers: Sequence[np.ndarray], classes: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns the row of each thing that a score counts, and truths or guesses about those."""
        return np.arange(len(answers[0])), list(answers)

    def classes_in(self, answer: Any) -> set[int]:
        """Returns the numbers of the classes in one example's truth or guess."""
        return set()

    def absent(self, truth: np.ndarray) -> list[str]:
        """Returns the classes that no example has, and of which a score therefore says nothing."""
        return []

    def breakdown(
        self, truth: np.ndarray, guess: np.ndarray, names: Sequence[str]
    ) -> dict[str, Any]:
        """Returns each class's scores and any confusion matrix, in a kind that has classes."""
        return {}

    @abc.abstractmethod
    def mistake_sizes(self, truth: np.ndarray, readings_NC: np.ndarray) -> np.ndarray:
        """Returns [N] sizes that say how wrong each prediction is, with 0 for a right one."""

    @abc.abstractmethod
    def spell(self, answer: Any, names: Sequence[str]) -> str:
        """Returns one example's truth or guess as a text for people."""

    def spell_in(self, text: Any, answer: Any, names: Sequence[str]) -> str:
        """Spells it with the words of its text, in a kind that points at any."""
        return self.spell(answer, names)

    # Baselines.

    @abc.abstractmethod
    def constant_guess(self, counts: Sequence[int], examples: int) -> Any:
        """Returns the best guess that ignores the text, from the arguments of `class_weights`."""

    @abc.abstractmethod
    def linear_weights(
        self, features_NF: Any, truth: np.ndarray, cost: float, weights_N: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fits a kernel [F, C] and a bias [C], whose outputs are roughly in the head's units.

        `cost` is the inverse strength of the regularisation. `weights_N` weigh the rows.
        """
