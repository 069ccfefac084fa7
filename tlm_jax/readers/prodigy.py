"""Prodigy's answers: a label counts unless the `answer` beside it rejects or ignores it."""

from tlm_jax.io.progress import log
from tlm_jax.readers.columns import Cells, NumberedRows

_REFUSALS = ("reject", "ignore")


def without_refused_labels(cells: Cells, path: str) -> Cells:
    """The cells without their last column, the answer. The labels come just before it."""
    names = {role: columns for role, columns in cells.names.items() if role != "answer"}
    label_count = len(names["label"])
    has_choices = names["label"] == ("accept",)

    def rows() -> NumberedRows:
        refused = 0
        for line, (*row, answer) in cells.rows:
            word = answer.strip() if isinstance(answer, str) else ""
            if word in _REFUSALS:
                row[-label_count:] = [None] * label_count
                refused += 1
            elif has_choices and isinstance(row[-1], list) and len(row[-1]) == 1:
                row[-1] = row[-1][0]  # a choice is a list even where only one was allowed
            yield line, row
        if refused:
            log.warning(
                "%s: %d rows have the answer reject or ignore, which in Prodigy means no label. To "
                "keep their labels, pass --missing_labels= with no value. If the answer is itself "
                "the label, pass --label_column answer --missing_labels=ignore",
                path,
                refused,
            )

    return cells._replace(names=names, rows=rows())
