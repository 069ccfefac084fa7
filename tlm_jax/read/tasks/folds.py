"""Cross-validation, for a task whose rows are too few to set a dev split aside."""

import dataclasses

import numpy as np

from tlm_jax.kinds.label_names import names_in
from tlm_jax.read.tasks import known
from tlm_jax.read.tasks.reading import Task, labels_of
from tlm_jax.read.tasks.row_facts import DATE, GROUP, WEIGHT

FOLDS = 5


def _dealt(task: Task) -> np.ndarray:
    """Returns each training row's fold. A group shares one, and each class is spread evenly."""
    labels = labels_of(task.splits["train"])
    rows = task.known("train")
    owners = task.facts.get("train", {}).get(GROUP, known.groups([rows])[0])
    _, firsts, groups = np.unique(owners, return_index=True, return_inverse=True)

    def place(group: int) -> tuple[object, int]:
        label = labels[firsts[group]]
        stratum = sorted(names_in(label)) if task.scheme.labels else float(str(label))
        return stratum, int(rows.hashes[firsts[group]])

    folds = np.empty(len(firsts), np.int64)
    folds[sorted(range(len(firsts)), key=place)] = np.arange(len(firsts)) % FOLDS
    return folds[groups]


def pooled(task: Task) -> Task | None:
    """Returns the task with the rows of train and dev as both of those splits, and their folds.

    It is None if some fold would be empty, or would leave the others a single label. It is None
    too with dates, as a fold would be judged by a model that has seen its future.
    """
    of_train, of_dev = (task.facts.get(name, {}) for name in ("train", "dev"))
    if DATE in of_dev:
        return None
    of_dev = {WEIGHT: np.ones(len(task.splits["dev"]))} | of_dev
    facts = {role: np.r_[of_train[role], of_dev[role]] for role in of_train.keys() & of_dev.keys()}
    rows = task.splits["train"] + task.splits["dev"]
    labels = labels_of(rows)
    scheme = type(task.scheme).of(labels, paired=task.scheme.paired)
    places = task.places and task.places["train"] + task.places["dev"]
    whole = dataclasses.replace(
        task,
        scheme=scheme.numbered_as(task.scheme.class_names),
        splits=task.splits | {"train": rows, "dev": rows},
        places=task.places | {"train": places, "dev": places} if places else {},
        sketched={},
        facts=task.facts | {"train": facts, "dev": facts} if facts else {},
        pooled_from=task.fingerprint,
    )
    folds = _dealt(whole)
    for fold in range(FOLDS):
        others = [labels[row] for row in np.flatnonzero(folds != fold)]
        if not 0 < len(others) < len(rows) or type(scheme).of(others, paired=False).is_trivial:
            return None
    return dataclasses.replace(whole, folds=tuple(folds.tolist()))
