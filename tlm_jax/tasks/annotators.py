"""Files with a row for each annotator of a text, such as Label Studio's CSV and JSON-MIN."""

import collections
from collections.abc import Sequence
from typing import Any

from tlm_jax.io.progress import log
from tlm_jax.kinds.label_names import Label
from tlm_jax.readers import label_studio
from tlm_jax.tasks.rows import FileRows


def _answer(label: Label) -> Any:
    """The order of several choices means nothing."""
    return label if isinstance(label, str) else label[0] if len(label) == 1 else sorted(label)


def decide(rows: FileRows) -> None:
    """Leaves one row of each text that several annotators labelled, with the commonest label."""
    if not rows.annotators or not rows.distinct_labels():
        return
    by_text = collections.defaultdict(list)
    for number, key in enumerate(zip(rows.texts, rows.pairs, strict=True)):
        by_text[key].append(number)
    shared = [g for g in by_text.values() if len({rows.annotators[i] for i in g}) > 1]
    if not shared:
        return
    stays = [True] * len(rows.texts)
    disputed = 0
    for group in shared:
        votes: Sequence[Label] = [x for i in group if (x := rows.labels[i]) is not None]
        answers = list(map(_answer, votes))
        best = label_studio.commonest(answers) if answers else None
        disputed += any(answer != answers[0] for answer in answers)
        rows.labels[group[0]] = None if best is None else votes[answers.index(best)]
        for number in group[1:]:
            stays[number] = False
    log.info(
        "%s: %d texts have a row for each annotator, and %d have labels that differ. The commonest "
        "counts, and in a tie none.",
        rows.path,
        len(shared),
        disputed,
    )
    rows.select(stays)
