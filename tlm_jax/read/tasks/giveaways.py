"""Finds texts that hold their own label, so that a high score on them shows nothing."""

import functools
import re
from collections.abc import Sequence

from tlm_jax.kinds.label_names import Label, as_number, names_in

_ROWS_SAMPLED = 2000
_FEWEST_TEXTS = 5
_NEARLY_ALL = 0.9  # a topic's name is in many of its texts, but not in so many
_MANY_TAGGED = 0.2
_SHORTEST_WORD = 3  # `1`, `A` and `no` turn up in any text


@functools.lru_cache(maxsize=16384)
def _pattern(name: str, as_tag: bool) -> re.Pattern[str]:
    """Returns a pattern that finds the name in a text in lower case, as a word or as a tag.

    A tag is set off from the prose: `[billing]`, `#billing`, `billing: …` or `… | billing`.
    """
    words = "[ _-]".join(map(re.escape, re.split("[ _-]", name.casefold())))
    first = rf"^{words}(?:\s*[:|\t\n]| - )"
    last = rf"(?:[:=|\t\n]| - ) *{words}\.?$"
    tag = rf"{first}|{last}|[\[<(]{words}[\]>)]|(?:#|__label__){words}(?!\w)"
    if as_tag:
        return re.compile(tag)
    if len(name) < _SHORTEST_WORD or as_number(name) is not None:
        return re.compile(rf"{tag}|^{words}[\s,;]|[\s,;]{words}$")
    return re.compile(rf"(?<![^\W_]){words}(?![^\W_])")


def _holds(text: str, label: Label, *, as_tag: bool) -> bool:
    text = text.casefold()
    return all(_pattern(name, as_tag).search(text) for name in names_in(label))


def _is_telling(rows: Sequence[tuple[str, Label]], share: float, *, as_tag: bool) -> bool:
    """Returns whether that share of texts hold their own label, and far fewer hold another."""
    own = sum(_holds(text, label, as_tag=as_tag) for text, label in rows)
    if own < max(_FEWEST_TEXTS, share * len(rows)):
        return False
    distinct = list(dict.fromkeys(label for _, label in rows))
    following = dict(zip(distinct, distinct[1:] + distinct[:1], strict=True))
    return sum(_holds(text, following[label], as_tag=as_tag) for text, label in rows) < own / 2


def count(texts: Sequence[str], labels: Sequence[Label | None]) -> int:
    """Returns how many texts give their label away, or 0 if that is no more than is ordinary.

    It is not ordinary for nearly all texts to hold their label, or for many to hold it as a tag.
    """
    rows = [(text, label) for text, label in zip(texts, labels, strict=True) if label]
    sample = rows[:: len(rows) // _ROWS_SAMPLED + 1]
    for share, as_tag in ((_NEARLY_ALL, False), (_MANY_TAGGED, True)):
        if _is_telling(sample, share, as_tag=as_tag):
            return sum(_holds(text, label, as_tag=as_tag) for text, label in rows)
    return 0
