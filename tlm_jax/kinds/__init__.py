"""Lists the kinds of task in `KINDS`. Each is one subclass of `Scheme`."""

from collections.abc import Sequence
from typing import Any

from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.label_names import Label
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.kinds.spans import Spans

# The first is the default. Of the others, the first that recognises a task's labels takes it.
KINDS: dict[str, type[Scheme]] = {
    kind.kind: kind for kind in (Classification, Multilabel, Regression, Spans)
}
METRICS = tuple(dict.fromkeys(name for kind in KINDS.values() for name in kind.metrics))


def infer(labels: Sequence[Label], metric: str) -> type[Scheme]:
    """Returns the kind that fits the labels. A metric that the default lacks decides alone."""
    default, *others = KINDS.values()
    if metric and metric not in default.metrics:
        return next(kind for kind in others if metric in kind.metrics)
    return next((kind for kind in others if kind.recognises(labels)), default)


def from_json(fields: dict[str, Any]) -> Scheme:
    values: dict[str, Any] = fields | {
        "labels": tuple(fields["labels"]),
        "class_names": tuple(fields.get("class_names", ())),
    }
    return KINDS[values.pop("kind")](**values)
