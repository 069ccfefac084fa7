"""The weights that a stage starts from: those of the stage before it, or of `init_from`."""

from collections.abc import Callable, Sequence

import numpy as np
from jax.sharding import Mesh

from tlm_jax.kinds import label_names
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.network import embedding
from tlm_jax.network.network import Weights, head_name
from tlm_jax.network.runtime import hosts
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.training.stages import Stage
from tlm_jax.records import casing
from tlm_jax.records.store import Records
from tlm_jax.store.progress import log

Donor = Callable[[Stage], Weights]  # reads a stage's first weights, if it has no checkpoint yet


def head_in_units(head: Weights, old: Scheme, new: Scheme) -> Weights:
    """A regression's head works in its scheme's standard deviations. This gives the same values."""
    scale = old.deviation / new.deviation
    shift = (old.mean - new.mean) / new.deviation
    out = head["out"]
    return head | {"out": {"kernel": out["kernel"] * scale, "bias": out["bias"] * scale + shift}}


def shared_classes(old: Scheme, new: Scheme) -> dict[int, int]:
    """The number that each class of `new` has in `old`, if it is there."""
    numbers = {name: number for number, name in enumerate(old.labels)}
    # Of `MS` and `ms`, only the one that `old` has takes over its weights.
    left = numbers.keys() - set(new.labels)
    found = label_names.matches(new.labels, left) | {n: n for n in new.labels if n in numbers}
    return {i: numbers[found[name]] for i, name in enumerate(new.labels) if name in found}


def head_for_classes(head: Weights, old: Scheme, new: Scheme) -> Weights:
    """Each old class keeps its weights. A new one starts at their mean, and so wins no text yet."""
    if old.labels == new.labels:
        return head
    shared = shared_classes(Classification(old.output_names), Classification(new.output_names))

    def widened(array: np.ndarray) -> np.ndarray:
        kept = array[..., list(shared.values())]
        result = kept.mean(-1, keepdims=True).repeat(new.outputs, -1)
        result[..., list(shared)] = kept
        return result

    return head | {"out": {name: widened(array) for name, array in head["out"].items()}}


def _taken(weights: Weights, tasks: Sequence[int], stage: Stage) -> Weights:
    """The parts that `stage` inherits, of weights whose heads are for `tasks`."""
    taken = {}
    for part in stage.inherits:
        if part in weights:
            taken[part] = weights[part]
        else:
            log.warning(
                f"The model that {stage.name} starts from has no {part} head, so that is new."
            )
    if "heads" in taken:
        taken["heads"] = {
            head_name(head): weights["heads"][head_name(tasks.index(task))]
            for head, task in enumerate(stage.tasks)
        }
    return taken


def from_stage(before: Stage, read: Callable[[], Weights]) -> Donor:
    return lambda stage: _taken(read(), before.tasks, stage)


def from_records(records: Records, mesh: Mesh) -> Donor:
    """Every weight is new, but for the word vectors of a network that has them."""

    def donor(stage: Stage) -> Weights:
        spec = stage.network.spec
        if not spec.vector_size:
            return {}
        vectors = hosts.on_all(records.read_vectors)
        tokens = records.vocabulary
        is_cased = any(task.scheme.marks_spans for task in records.tasks)
        owners = casing.lower_ids(tokens) if is_cased else None
        weights = embedding.first_weights(vectors, spec.free_pieces, tokens.special, owners)
        return meshes.put_weights(weights, mesh)

    return donor


def from_model(
    read: Callable[[], Weights], old: Sequence[Scheme], new: Sequence[Scheme], mesh: Mesh
) -> Donor:
    """Takes the weights that `read` gives, whose heads go from the `old` schemes to the `new`."""

    def donor(stage: Stage) -> Weights:
        weights = _taken(hosts.on_all(read), range(len(new)), stage)
        if "heads" in weights:
            for name, task in zip(weights["heads"], stage.tasks, strict=True):
                head = head_for_classes(weights["heads"][name], old[task], new[task])
                weights["heads"][name] = head_in_units(head, old[task], new[task])
        return meshes.put_weights(weights, mesh)

    return donor
