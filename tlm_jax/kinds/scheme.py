"""All that differs between kinds of task, from reading a label to scoring a prediction.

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


class LossParts(NamedTuple):
    """What training lends a kind to write its loss with, so that reading a task needs no JAX."""

    numpy: Any
    softmax_cross_entropy: Callable[[Array, Array], Array]  # of logits and class numbers
    sigmoid_cross_entropy: Callable[[Array, Array], Array]  # of logits and 0s or 1s


@dataclasses.dataclass(frozen=True)
class Scheme(abc.ABC):
    """What one task predicts. The methods with a body suit a kind whose labels name classes.

    Attributes:
        kind: its name in `task.kind` and in stored folders.
        metrics: those that it can be scored by. The first is its default.
        problem_type: its name in a config of transformers.
        takes_lists: whether an example may have any number of labels.
        labels: the classes of the training split, in the order of the head's outputs.
        paired: whether an example has two texts.
        mean, deviation: the head's outputs are in these units.
        class_names: those that the training file gave to the labels 0, 1, 2…, if it gave any.
    """

    kind: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    problem_type: ClassVar[str]
    takes_lists: ClassVar[bool] = False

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
        """Whether a task with these labels is of this kind, if the user has not said."""
        return False

    @classmethod
    def faults(cls, labels: Sequence[Label]) -> dict[Label, str]:
        """Those of a file's labels that this kind cannot take, each with what to tell the user."""
        return {}

    @classmethod
    @abc.abstractmethod
    def respelt(cls, label: Label, spellings: Mapping[str, str]) -> Label:
        """The label in this kind's form, with each name in its main spelling."""

    @classmethod
    def strata(cls, labels: Sequence[Label]) -> Sequence[object]:
        """A group for each example, of which a split that is cut gets its share."""
        counts = label_names.count_names(labels)
        rarest = {
            label: min(label_names.names_in(label), key=lambda n: (counts[n], n), default="")
            for label in set(labels)
        }
        return [rarest[label] for label in labels]

    @classmethod
    def of(cls, labels: Sequence[Label], paired: bool) -> Self:
        """The scheme of a training split."""
        return cls(label_names.in_order(label_names.count_names(labels)), paired)

    def numbered_as(self, class_names: Sequence[str]) -> Self:
        """With its classes in the order in which the file numbers them."""
        if not class_names or not self.labels:
            return self
        position = {name: i for i, name in enumerate(class_names)}
        found = label_names.matches(self.labels, position)
        number = {name: position[match] for name, match in found.items()}
        labels = sorted(self.labels, key=lambda name: number.get(name, len(position)))
        return dataclasses.replace(self, labels=tuple(labels), class_names=tuple(class_names))

    @property
    def is_trivial(self) -> bool:
        """Whether the training split leaves nothing to tell apart."""
        return len(self.labels) < 2

    def encode(self, labels: Sequence[Label]) -> tuple[list[Sequence[float]], tuple[str, ...]]:
        """Each label as a record holds it, and the classes that the scheme lacks.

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
        """C, the size of the head."""
        return len(self.labels)

    @abc.abstractmethod
    def targets(
        self, slots: int, filled: np.ndarray, values: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """What the loss takes, for so many slots. Those `filled` have `counts` of `values` each."""

    def class_weights(self, counts: Sequence[int], examples: int) -> tuple[float, ...]:
        """For `task.class_weights`, from how often each class is in the training examples."""
        return ()

    def example_weights(self, parts: LossParts, targets: Array, weights: Sequence[float]) -> Array:
        """[B, M] or a number: how much each example counts. `weights` are by class, or empty."""
        return 1.0

    @abc.abstractmethod
    def losses(
        self, parts: LossParts, outputs_BMC: Array, targets: Array, weights: Sequence[float]
    ) -> Array:
        """[B, M]."""

    # Predicting.

    @abc.abstractmethod
    def readings(self, outputs_NC: np.ndarray) -> np.ndarray:
        """[N, C]: the numbers that a user is given, such as probabilities."""

    @abc.abstractmethod
    def label_of(self, reading_C: list[float]) -> Any:
        """The `label` of a prediction."""

    def confidences(self, readings_NC: np.ndarray) -> np.ndarray:
        """[N]: the probability of each guess, in a kind that has classes."""
        return readings_NC.max(-1)

    def threshold_choices(self, truth: np.ndarray, readings_NC: np.ndarray) -> list[list[float]]:
        """Thresholds that are worth trying on these examples, if this kind decides by any."""
        return []

    def with_thresholds(self, thresholds: Sequence[float]) -> "Scheme":
        """One that decides by them. None at all leave it as it is."""
        return self

    def reading_of(self, prediction: Mapping[str, Any]) -> list[float]:
        """The reading that a stored prediction was made from."""
        return [prediction["probabilities"].get(name, 0.0) for name in self.labels]

    # Scoring. `truth` and `guess` have one form, which is the kind's own.

    @abc.abstractmethod
    def truth(self, encoded: Sequence[Sequence[float]], classes: int) -> np.ndarray:
        """`classes` counts those that the scheme lacks too."""

    @abc.abstractmethod
    def guess(self, readings_NC: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def scores(self, truth: np.ndarray, guess: np.ndarray, classes: int) -> dict[str, float]:
        """Each of `metrics`, from 0 to 100, or from -100 for a correlation. Undefined is 0."""

    def classes_in(self, answer: Any) -> set[int]:
        """Those of one example's truth or guess."""
        return set()

    def absent(self, truth: np.ndarray) -> list[str]:
        """The classes that no example has, and of which a score therefore says nothing."""
        return []

    def breakdown(
        self, truth: np.ndarray, guess: np.ndarray, names: Sequence[str]
    ) -> dict[str, Any]:
        """What there is to say of each class."""
        return {}

    @abc.abstractmethod
    def mistake_sizes(self, truth: np.ndarray, readings_NC: np.ndarray) -> np.ndarray:
        """[N]: how badly wrong each prediction is, and 0 if it is right."""

    @abc.abstractmethod
    def spell(self, answer: Any, names: Sequence[str]) -> str:
        """One example's truth or guess, for people."""

    # Baselines.

    @abc.abstractmethod
    def constant_guess(self, counts: Sequence[int], examples: int) -> Any:
        """The best guess that ignores the text. The arguments are those of `class_weights`."""

    @abc.abstractmethod
    def linear_weights(
        self, features_NF: Any, truth: np.ndarray, cost: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """A kernel [F, C] and a bias [C], whose outputs are roughly in the head's units.

        `cost` is the inverse strength of the regularisation.
        """
