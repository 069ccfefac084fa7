"""Checks the columns that were found by name against a table's first rows, and suggests others."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from tlm_jax.read import columns
from tlm_jax.read.columns import Chosen, ColumnError, Columns
from tlm_jax.store.progress import excerpt

Sample = Callable[[], Sequence[Sequence[Any]]]  # reads the first rows, if they are needed

TOKEN_LABELS = (
    "The labels are of words or spans. To learn to mark those, pass --kind spans (task.kind in a "
    "config). Otherwise give each whole text its label."
)
A_WORD_A_ROW = (
    "Each row seems to be one word and its tag. To learn entities, save the words as CoNLL: a "
    "word, a tab and its tag on each line, and an empty line after each sentence."
)

_OF_TOKENS = {"nertags", "postags", "chunktags", "upos", "spans", "entities"}
_ENDS_IN_A_TAG = re.compile(r"(^|\s)([BI]-\S{1,40}|O)$")
_BITS = {"0", "1", "0.0", "1.0", "true", "false"}
_MOST_SUGGESTED = 300
_MOST_CODE_WORDS = 2
_DOUBTFUL_PAIRS = ("pair", "sentence")  # `text_pair` or `sentence2` can mean nothing else
_SURE_LABELS = ("label", "labels", "goldlabel", "target", "class", "isduplicate", "y")
_WIDE_LETTER = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")


def _bit_columns(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """Returns the names of the columns that hold nothing but 0 and 1."""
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
    return f"--{role}_column " + (
        listed if re.fullmatch(r"[\w,.…-]+", listed) else shlex.quote(listed)
    )


def _labels_tokens(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> bool:
    plain_names = set(map(columns.plain, names))
    if plain_names & _OF_TOKENS or ("tokens" in plain_names and plain_names & {"tags", "labels"}):
        return True
    # In the layout of CoNLL, a line is a word and its tags.
    ends = [str(row[-1]) for row in rows if row]
    return sum(bool(_ENDS_IN_A_TAG.search(end)) for end in ends) > len(ends) / 2 > 1


def extended(error: ColumnError, sample: Sample, wanted: Columns) -> ColumnError:
    """Returns the error with advice added, if the rows show what would mend it."""
    if not error.lacking or wanted.labels != "required" or wanted.label:
        return error
    rows = sample()
    bits = _bit_columns(error.names, rows)
    if error.lacking == "label" and len(bits) > 1:
        flag = _as_flag("label", bits)
        return ColumnError(f"{error} If each column of 0 and 1 is a label, pass {flag}")
    if _labels_tokens(error.names, rows):
        return ColumnError(f"{error} {A_WORD_A_ROW if wanted.spans else TOKEN_LABELS}")
    return error


def _texts_in(rows: Sequence[Sequence[Any]], places: Sequence[int]) -> list[str]:
    """Returns the cells of those columns that hold text."""
    cells = (row[i] for row in rows for i in places if i < len(row))
    return [cell for cell in cells if isinstance(cell, str) and cell.strip()]


def _size(texts: Sequence[str]) -> int:
    """Counts the words. In a script with no spaces, two letters count as one word."""
    return sum(max(len(text.split()), len(_WIDE_LETTER.findall(text)) // 2) for text in texts)


def are_codes(texts: Sequence[str]) -> bool:
    """Returns whether a column repeats a few short values, as a status or a channel does."""
    return len(texts) >= 2 * len(set(texts)) and _size(texts) <= _MOST_CODE_WORDS * len(texts)


def _unread(names: Sequence[str], chosen: Chosen) -> list[int]:
    taken = {i for role, places in chosen.items() if role != "keep" for i in places}
    return [i for i in range(len(names)) if i not in taken]


def _check_text(
    names: Sequence[str], chosen: Chosen, sample: Sample, wanted: Columns, path: str
) -> None:
    """Refuses a text column that was found by its name alone, if the rows speak against it."""
    read = [names[i] for i in chosen["text"]]
    trained_on = wanted.trained_on("text")
    unread = _unread(names, chosen)
    is_plain = list(map(columns.plain, read)) == ["text"]
    if not unread and (is_plain or "," not in trained_on):
        return
    rows = sample()
    own = _texts_in(rows, chosen["text"])
    others = {i: _texts_in(rows, [i]) for i in unread}
    prose = [i for i, texts in others.items() if _size(texts) > _MOST_CODE_WORDS * len(texts)]
    rivals = [names[i] for i in prose if _size(others[i]) > _size(own) and names[i]]
    if trained_on:
        parts = trained_on.split(",")
        is_alike = len(parts) == len(read) and all(
            columns.is_usual_name(part) or columns.is_title(part) for part in parts
        )
        if rivals or not (is_plain or is_alike):
            raise ColumnError(
                f"{path}: training read its text from {trained_on!r}, which this file lacks. Name "
                f"the column that stands for it, as in {_as_flag('text', rivals[:1] or read)}"
            )
    elif rivals and not is_plain and are_codes(own):
        raise ColumnError(
            f"{path}: {read[0]!r} is named like a text, but {rivals[0]!r} looks more like one. "
            f"Choose with {_as_flag('text', rivals[:1])} or {_as_flag('text', read)}"
        )


def _with_title(names: Sequence[str], chosen: Chosen, sample: Sample, path: str) -> Chosen:
    """Puts a title before the text, and refuses one that may as well be a category or a name."""
    ranks = {i: columns.title_rank(names[i]) for i in _unread(names, chosen)}
    titles = sorted((rank, i) for i, rank in ranks.items() if rank)
    if not titles or "pair" in chosen:
        return chosen
    rows = sample()
    for _, place in titles:
        if any(isinstance(row[place], list | dict) for row in rows if place < len(row)):
            continue
        texts = _texts_in(rows, [place])
        if columns.is_title(names[place]) and not (texts and are_codes(texts)):
            return chosen | {"text": (place, *chosen["text"])}
        if texts:
            body = names[chosen["text"][0]]
            raise ColumnError(
                f"{path}: {names[place]!r} could be the title of each text, or other data. To "
                f"read it, pass {_as_flag('text', [names[place], body])}, and to leave it out, "
                f"{_as_flag('text', [body])}"
            )
    return chosen


def _check_pair(names: Sequence[str], chosen: Chosen, sample: Sample, path: str) -> None:
    if columns.plain(names[chosen["pair"][0]]) not in _DOUBTFUL_PAIRS:
        return
    rows = sample()
    for role, other in (("pair", "text"), ("text", "pair")):
        texts = _texts_in(rows, chosen[role])
        if texts and are_codes(texts) and not are_codes(_texts_in(rows, chosen[other])):
            raise ColumnError(
                f"{path}: {names[chosen[role][0]]!r} is named like one half of a pair, but holds "
                f"only values such as {excerpt(texts[0])!r}. If it is one, pass "
                f"{_as_flag('pair', [names[chosen['pair'][0]]])}, and otherwise "
                f"{_as_flag('text', [names[chosen[other][0]]])} --pair_column none"
            )


def _check_label(names: Sequence[str], chosen: Chosen, sample: Sample, path: str) -> None:
    """Refuses a label such as `quality` if it may be one of several columns of 0 and 1."""
    label = names[chosen["label"][0]]
    if columns.plain(label) in _SURE_LABELS:
        return
    bits = _bit_columns(names, sample())
    if label in bits and len(bits) > 2:
        raise ColumnError(
            f"{path}: {label!r} is one of {len(bits)} columns of 0 and 1. If it alone is the "
            f"label, pass {_as_flag('label', [label])}, and if each is one, "
            f"{_as_flag('label', bits)}"
        )


def confirmed(
    names: Sequence[str], chosen: Chosen, sample: Sample, wanted: Columns, path: str
) -> Chosen:
    """Returns a task's columns, once those that were found by name are checked against the rows."""
    if wanted.section != "task":
        return chosen
    hint = wanted.hints.get("text", "")
    is_first = wanted.labels == "required" and not hint and not wanted.spans
    if wanted.spans and columns.are_words(names[chosen["text"][0]]):
        return chosen
    read = ",".join(dict.fromkeys(names[i] for i in chosen["text"]))
    if not wanted.text and (is_first or wanted.trained_on("text")):
        if columns.plain(hint) == columns.plain(read):
            return chosen
        if is_first or "," in hint:
            chosen = _with_title(names, chosen, sample, path)
        _check_text(names, chosen, sample, wanted, path)
    if is_first and "pair" in chosen and not wanted.pair:
        _check_pair(names, chosen, sample, path)
    if is_first and not wanted.label:
        _check_label(names, chosen, sample, path)
    return chosen


def choose_names(
    names: Sequence[str], sample: Sample, wanted: Columns, path: str
) -> dict[str, tuple[str, ...]]:
    """Returns the names of each role's columns, in a format that names its columns."""
    try:
        chosen = columns.choose(names, wanted, path)
    except ColumnError as error:
        raise extended(error, sample, wanted) from None
    return columns.names_of(names, confirmed(names, chosen, sample, wanted, path))
