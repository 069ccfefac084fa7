"""Decides the label of a text that has a row for each annotator, as in Label Studio's CSV."""

import collections
import statistics
from collections.abc import Sequence
from typing import Any

from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import Label, as_number, count_names
from tlm_jax.read import annotation_tools
from tlm_jax.read.tasks import number_labels
from tlm_jax.read.tasks.rows import FileRows
from tlm_jax.store.progress import log


def _answer(label: Label) -> Any:
    """Returns the label in a form that is equal whatever the order of its choices."""
    return label if isinstance(label, str) else label[0] if len(label) == 1 else sorted(label)


def _votes(rows: FileRows, group: Sequence[int], kind: str) -> list[Label]:
    """Returns the labels that a text was given. With several labels, each person has one vote."""
    given = collections.defaultdict(list)
    for number in group:
        if (label := rows.labels[number]) is not None:
            given[rows.annotators[number]].append(label)
    if kind == "multilabel":
        return [tuple(sorted(count_names(its))) for its in given.values()]
    has_several = any(len(set(its)) > 1 for its in given.values())
    if kind == "auto" and has_several:
        raise TlmError(
            f"{rows.places[group[0]]}: one annotator has rows with different labels for this text. "
            "If all of them apply, pass --kind multilabel. If each is a vote, pass --kind "
            "classification (task.kind in a config)."
        )
    return [label for its in given.values() for label in its]


def _decided(votes: Sequence[Label], kind: str) -> Label | None:
    numbers = [number for vote in votes if (number := as_number(vote)) is not None]
    if kind == "regression" and numbers:
        return repr(statistics.fmean(numbers))
    answers = list(map(_answer, votes))
    best = annotation_tools.commonest(answers) if answers else None
    return None if best is None else votes[answers.index(best)]


def decide(rows: FileRows, kind: str) -> None:
    """Leaves one row of each text that several annotators labelled. `kind` may be `auto`."""
    if not rows.annotators or not rows.distinct_labels():
        return
    if kind == "auto" and number_labels.are_targets(count_names(rows.labels)):
        kind = "regression"
    by_text = collections.defaultdict(list)
    for number, key in enumerate(zip(rows.texts, rows.pairs, strict=True)):
        by_text[key].append(number)
    shared = [g for g in by_text.values() if len({rows.annotators[i] for i in g}) > 1]
    if not shared:
        return
    stays = [True] * len(rows.texts)
    disputed = 0
    for group in shared:
        votes = _votes(rows, group, kind)
        disputed += any(_answer(vote) != _answer(votes[0]) for vote in votes)
        rows.labels[group[0]] = _decided(votes, kind)
        for number in group[1:]:
            stays[number] = False
    log.info(
        "%s: %d texts have a row for each annotator, and %d have labels that differ. %s",
        rows.path,
        len(shared),
        disputed,
        "Their mean counts."
        if kind == "regression"
        else "The commonest counts, and in a tie none.",
    )
    rows.select(stays)
