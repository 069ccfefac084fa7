"""Parses one row's entities: a tag for each word, or offsets as an annotation tool wrote them."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from tlm_jax.kinds import scripts, spans
from tlm_jax.kinds.label_names import Span
from tlm_jax.read import conll
from tlm_jax.read.tasks import labels
from tlm_jax.read.tasks.labels import LabelError
from tlm_jax.store.progress import excerpt

UNNAMED = "entity"  # the type of the bare tags B and I

_STARTS = ("start", "start_offset", "start_char", "begin")
_ENDS = ("end", "end_offset", "end_char")
_TYPES = ("label", "labels", "type", "entity", "entity_group", "tag")
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")
_IMPOSSIBLE = 1000


class TagError(LabelError):
    """Says what is wrong with the tag of the word that has the number `word`, from 0."""

    word = 0


class Mark(NamedTuple):
    """Holds a span as its file has it, with the text that the file quotes for it, if any."""

    start: int
    end: int
    label: str
    quote: str | None


def as_list(cell: Any) -> Any:
    """Returns the list that a cell holds or spells. Anything else is returned as it is."""
    if isinstance(cell, str) and (printed := labels.parse_printed(cell.strip())) is not None:
        cell = printed
    if isinstance(cell, dict) and isinstance(cell.get("entities"), list):  # spaCy's examples
        return cell["entities"]
    if isinstance(cell, dict) and all(isinstance(value, list) for value in cell.values()):
        rows = itertools.zip_longest(
            *cell.values()
        )  # the library `datasets` has a list for each key
        return [dict(zip(cell, row, strict=True)) for row in rows]
    return cell


def as_tags(cell: Any) -> list[Any] | None:
    """Returns the tags of a cell that has one for each word, and otherwise None."""
    items = re.split(r"[\s,;|]+", cell.strip()) if isinstance(cell, str) else cell
    if not (cell and isinstance(items, list)) or any(
        isinstance(i, dict | list | tuple) for i in items
    ):
        return None
    return items


def has_parts(tags: Sequence[str]) -> bool:
    """Returns whether most tags say which part of a span they are, and are not just its type."""
    marked = [tag for tag in tags if tag.upper() != "O"]
    return 2 * sum(bool(conll.TAG.fullmatch(tag)) for tag in marked) >= len(marked)


def of_tags(
    words: Sequence[str], starts: Sequence[int], tags: Sequence[str], parts: bool
) -> list[Mark]:
    """Reads IOB1, IOB2 and BIOES alike: a span starts wherever a tag cannot go on with one."""
    if len(tags) != len(words):
        raise LabelError(f"there are {len(words)} words, but {len(tags)} tags.")
    marks: list[Mark] = []
    going_on = None
    for number, (word, start, tag) in enumerate(zip(words, starts, tags, strict=True)):
        match = conll.TAG.fullmatch(tag if parts or tag.upper() == "O" else f"I-{tag}")
        if not match:
            error = TagError(f"'{excerpt(tag)}' is no tag. Write O, or one such as B-PER or I-PER.")
            error.word = number
            raise error
        part = (match[1] or "O").upper()
        name = labels.name_of(match[2] or UNNAMED)
        if part in "IMEL" and name == going_on:
            marks[-1] = marks[-1]._replace(end=start + len(word))
        elif part != "O":
            marks.append(Mark(start, start + len(word), name, None))
        going_on = name if part in "BIM" else None
    return [mark for mark in marks if mark.start < mark.end]


def _mark(item: Any) -> Mark:
    if isinstance(item, dict):
        found = ([item[key] for key in keys if key in item] for keys in (_STARTS, _ENDS, _TYPES))
        start, end, name = (values[0] if values else None for values in found)
        if isinstance(pair := item.get("span"), list) and len(pair) == 2:
            start, end = pair
        quote = item.get("text")
    elif isinstance(item, list | tuple) and len(item) > 2:
        start, end, name, quote = item[0], item[1], item[2], None
    else:
        start = end = name = quote = None
    if isinstance(name, list) and len(name) > 1:
        raise LabelError(f"a span has {len(name)} types, and may have only one.")
    name = name[0] if isinstance(name, list) and name else name
    offsets = [labels.name_of(n) if isinstance(n, int | float | str) else "" for n in (start, end)]
    if not (
        all(map(str.isdecimal, offsets)) and isinstance(name, str | int) and labels.name_of(name)
    ):
        raise LabelError(
            f"{excerpt(str(item))} is no span. Give its start, its end and its type, as in "
            '[0, 5, "PER"] or {"start": 0, "end": 5, "label": "PER"}.'
        )
    return Mark(
        int(offsets[0]),
        int(offsets[1]),
        labels.name_of(name),
        quote if isinstance(quote, str) else None,
    )


def of_offsets(cell: Any) -> list[Mark]:
    return [_mark(item) for item in (cell if isinstance(cell, list) else [cell])]


def from_utf16(text: str, marks: list[Mark]) -> list[Mark]:
    """Returns the marks in characters, if their offsets count an emoji twice as JavaScript does."""
    seconds = [m.start() + n for n, m in enumerate(_TWO_UNITS.finditer(text), 1)]

    def moved(offset: int) -> int:
        return offset - bisect.bisect_left(seconds, offset)

    return [m._replace(start=moved(m.start), end=moved(m.end)) for m in marks] if seconds else marks


def _plain(quote: str) -> str:
    """Label Studio quotes a line's end as a backslash and an n."""
    return unicodedata.normalize("NFC", "".join(quote.replace("\\n", "\n").split()))


def _fault(text: str, mark: Mark) -> str:
    start, end, _, quote = mark
    span = f"the span from {start} to {end}"
    if end > len(text):
        return f"{span} goes past the end of the text, which has {len(text)} characters."
    if not text[start:end].strip():
        return f"{span} has no text."
    if quote is not None and _plain(quote) != _plain(text[start:end]):
        return f"{span} is '{excerpt(text[start:end])}', but the file quotes '{excerpt(quote)}'."
    return ""


def misfit(text: str, marks: Sequence[Mark]) -> int:
    """Counts the signs that the offsets are shifted: an end in a word or on a space, or a fault."""
    count = 0
    for mark in marks:
        quoted = text[mark.start : mark.end]
        count += scripts.is_inside_word(text, mark.start) + scripts.is_inside_word(text, mark.end)
        count += _IMPOSSIBLE if _fault(text, mark) else quoted[0].isspace() + quoted[-1].isspace()
    return count


def checked(text: str, marks: Sequence[Mark]) -> tuple[Span, ...]:
    """Returns the spans in order, each once, and without spaces at their ends."""
    if fault := next(filter(None, (_fault(text, mark) for mark in marks)), ""):
        raise LabelError(f"{fault} Offsets count characters from 0, and the end is past the last.")
    found = sorted({Span(*spans.trimmed(text, m.start, m.end), m.label) for m in marks})
    for a, b in itertools.pairwise(found):
        if b.start < a.end:
            both = (
                f"'{excerpt(text[s.start : s.end], 40)}' ({s.start} to {s.end})" for s in (a, b)
            )
            raise LabelError(f"the spans {' and '.join(both)} overlap. Keep one of them.")
    return tuple(found)
