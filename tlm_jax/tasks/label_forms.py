"""Ways to write several labels that only a whole file gives away. Each becomes a usual one."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from tlm_jax.io.progress import log
from tlm_jax.kinds.label_names import Label, as_number
from tlm_jax.readers import fasttext
from tlm_jax.tasks import labels

_BIT_WORDS = (("t", "f"), ("yes", "no"), ("y", "n"))
_GAPS = labels.UNKNOWN - {"-1"} | {""}
_TENSOR = re.compile(r"((?:\w+\.)?(?:tensor|array)\(\[[^]]*\]), \w+=")
_BETWEEN = re.compile(r"[ ,;|]+")


def _bits_of(words: set[str]) -> dict[str, str]:
    """The bit that each of `words` stands for, if they are a pair of on and off."""
    pairs = ({on: "1", off: "0"} for on, off in _BIT_WORDS)
    return next((pair for pair in pairs if words - _GAPS <= pair.keys()), {})


def of_switches(cells: Sequence[Any], missing: Collection[str], path: str) -> Sequence[Any]:
    """A file's cells. In those with a column or a key for each label, on and off become 1 and 0."""

    def word(value: Any) -> str:
        return "[]" if isinstance(value, labels.NESTED) else labels.switch(value).lower()

    words = {word(value) for cell in cells if isinstance(cell, dict) for value in cell.values()}
    marks = words - _GAPS
    if marks == {"1", "-1"} and "-1" not in missing:
        message = "%s: -1 is taken for off. If it means no label, pass --missing_labels=-1"
        log.info(message, path)
        bits = {"-1": "0"}
    elif marks and marks <= labels.ON and "" in words:
        bits = {"": "0"}  # a file with no mark for off has no other way to say "no class"
    elif marks and marks <= {"t", "f"}:
        bits = _bits_of(marks)
    else:
        return cells
    return [
        type(cell)({key: bits.get(word(value), value) for key, value in cell.items()})
        if isinstance(cell, dict)
        else cell
        for cell in cells
    ]


def _bare_vectors(names: Sequence[str]) -> dict[Label, Label]:
    """`1 0` or `1.0 0.0 0.0`, where all are as long. Beside `1`, `0 1` may be two classes."""
    vectors: dict[Label, Label] = {}
    for name in names:
        items = _BETWEEN.split(name)
        if as_number(name) is not None and name != "-1":
            return {}
        if len(items) > 1 and all(as_number(item) is not None for item in items):
            vectors[name] = tuple(map(labels.switch, items))
    is_usual = len(vectors) > len(names) / 2 and len(set(map(len, vectors.values()))) == 1
    return vectors if is_usual else {}


def lists_in_names(distinct: Sequence[Label]) -> dict[Label, Label]:
    """The list that each name spells, of those that spell one."""
    names = [label for label in distinct if isinstance(label, str)]
    lists = _bare_vectors(names)
    for name in names:
        if tensor := _TENSOR.match(name):  # with its device or its gradient
            lists[name] = labels.parse(f"{tensor[1]})", "") or ()
        elif len(marked := fasttext.marks_in(name)) > 1:
            lists[name] = marked
    return lists


def vectors_in_words(distinct: Sequence[Label]) -> dict[Label, Label]:
    """The bits of lists such as `["yes", "no", "no"]`. In `["yes"]`, it is a class."""
    lists = [label for label in distinct if label and isinstance(label, tuple)]
    bits = _bits_of({name.lower() for names in lists for name in names})
    if not bits or any(len(names) < 2 for names in lists):
        return {}
    return {names: tuple(bits.get(name.lower(), "") for name in names) for names in lists}
