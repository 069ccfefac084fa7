"""What a table's first rows suggest about the columns that were not found, or not chosen."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from tlm_jax.io.progress import log
from tlm_jax.readers import columns
from tlm_jax.readers.columns import Chosen, ColumnError, Columns

Sample = Callable[[], Sequence[Sequence[Any]]]  # reads the first rows, if they are needed

NO_TOKEN_LABELS = (
    "The labels are of words or spans, and token labelling is not supported. Give each whole text "
    "its label."
)

_OF_TOKENS = {"nertags", "postags", "chunktags", "upos", "spans", "entities"}
_ENDS_IN_A_TAG = re.compile(r"(^|\s)([BI]-\S{1,40}|O)$")
_BITS = {"0", "1", "0.0", "1.0", "true", "false"}
_MOST_SUGGESTED = 300


def _bit_columns(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """The columns that hold nothing but 0 and 1."""
    values: list[set[str]] = [set() for _ in names]
    for row in rows:
        for seen, cell in zip(values, row, strict=False):
            if isinstance(cell, str | int | float):
                seen.add(str(cell).strip().lower())
    filled = (seen - {"", "nan"} for seen in values)
    return [
        name for name, seen in zip(names, filled, strict=True) if name and seen <= _BITS and seen
    ]


def _as_flag(role: str, names: Sequence[str]) -> str:
    listed = ",".join(names[:_MOST_SUGGESTED]) + (",…" if len(names) > _MOST_SUGGESTED else "")
    return f"--{role}_column " + (listed if re.fullmatch(r"[\w,.…-]+", listed) else repr(listed))


def _labels_tokens(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> bool:
    plain_names = set(map(columns.plain, names))
    if plain_names & _OF_TOKENS or ("tokens" in plain_names and plain_names & {"tags", "labels"}):
        return True
    # In the layout of CoNLL, a line is a word and its tags.
    ends = [str(row[-1]) for row in rows if row]
    return sum(bool(_ENDS_IN_A_TAG.search(end)) for end in ends) > len(ends) / 2 > 1


def extended(error: ColumnError, sample: Sample, wanted: Columns) -> ColumnError:
    """The error, with what would mend it if the rows show that."""
    if not error.lacking or wanted.labels != "required" or wanted.label:
        return error
    rows = sample()
    bits = _bit_columns(error.names, rows)
    if error.lacking == "label" and len(bits) > 1:
        flag = _as_flag("label", bits)
        return ColumnError(f"{error} If each column of 0 and 1 is a label, pass {flag}")
    if _labels_tokens(error.names, rows):
        return ColumnError(f"{error} {NO_TOKEN_LABELS}")
    return error


def tell_unread(
    names: Sequence[str], chosen: Chosen, sample: Sample, wanted: Columns, path: str
) -> None:
    """Of a task's first file, names the columns that look as if they belonged with the chosen."""
    if wanted.labels != "required" or wanted.hints.get("text"):
        return
    taken = set(columns.in_row_order(chosen))
    titles = [name for i, name in enumerate(names) if i not in taken and columns.may_be_title(name)]
    if titles and not wanted.text:
        flag = _as_flag("text", [titles[0], names[chosen["text"][0]]])
        log.warning(
            "%s: the column '%s' is not read. To read it too, pass %s", path, titles[0], flag
        )
    if not wanted.label and len(names) > len(taken) + 1:
        label = names[chosen["label"][0]]
        bits = _bit_columns(names, sample())
        if label in bits and len(bits) > 2:
            message = "%s: only '%s' is the label. If each column of 0 and 1 is one, pass %s"
            log.warning(message, path, label, _as_flag("label", bits))


def choose_names(
    names: Sequence[str], sample: Sample, wanted: Columns, path: str
) -> dict[str, tuple[str, ...]]:
    """Each role's columns, in a format that says what its columns are called."""
    try:
        chosen = columns.choose(names, wanted, path)
    except ColumnError as error:
        raise extended(error, sample, wanted) from None
    tell_unread(names, chosen, sample, wanted, path)
    return columns.names_of(names, chosen)
