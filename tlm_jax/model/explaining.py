"""Finds the words that decided an answer, by asking the model again without each of them.

It needs only a model's readings, so it is true of a blend and of an export as a whole. A text gets
at most 19 such trials. A long one is first tried in parts, and its weightiest parts then in thirds.
"""

import itertools
import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.read.tasks.known import TextOrPair

Explanation = list[dict[str, Any]]

_TRIALS = 18
_PARTS = 9  # of a text with more words than trials
_THIRDS = 3
_MOST_WORDS = 8192  # no model reads more
_CJK = "\u3040-\u30ff\u3400-\u9fff"
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar and Khmer
# In a script with no spaces, a few letters with their marks stand for a word.
_WORD = re.compile(
    rf"[{_CJK}]{{1,2}}|(?:[{_UNSPACED}](?:(?=\W)[{_UNSPACED}])*){{1,4}}|[^\s{_CJK}{_UNSPACED}]+"
)


class _Word(NamedTuple):
    side: int  # 1 in the second text of a pair
    start: int
    end: int


Phrase = tuple[_Word, ...]


def _words(sides: Sequence[str]) -> list[_Word]:
    """Returns the words without the punctuation around them. A mark that stands alone is one."""
    words = []
    for side, text in enumerate(sides):
        for match in itertools.islice(_WORD.finditer(text), _MOST_WORDS):
            core = match[0].strip(string.punctuation) or match[0]
            start = match.start() + match[0].index(core)
            words.append(_Word(side, start, start + len(core)))
    return words


def _parted(words: Sequence[_Word], count: int) -> list[Phrase]:
    """Returns up to `count` even phrases, and one more if one would span both texts of a pair."""
    bounds = [number * len(words) // count for number in range(count + 1)]
    return [
        tuple(phrase)
        for start, end in itertools.pairwise(bounds)
        for _, phrase in itertools.groupby(words[start:end], lambda word: word.side)
    ]


class _Case:
    """One text. `weights` has the phrases that have been tried, none of which overlap."""

    def __init__(self, text: TextOrPair) -> None:
        self._sides = [text] if isinstance(text, str) else list(text)
        self.weights: dict[Phrase, float] = {}

    def first_phrases(self) -> list[Phrase]:
        words = _words(self._sides)
        return _parted(words, _TRIALS if len(words) <= _TRIALS else _PARTS)

    def finer_phrases(self, key: Callable[[float], float]) -> list[Phrase]:
        """Takes the weightiest phrases of several words out, and returns their thirds."""
        long = [phrase for phrase in self.ranked(key) if len(phrase) > 1]
        chosen = long[: (_TRIALS - _PARTS) // _THIRDS]
        for phrase in chosen:
            del self.weights[phrase]
        return [third for phrase in chosen for third in _parted(phrase, _THIRDS)]

    def ranked(self, key: Callable[[float], float]) -> list[Phrase]:
        return sorted(self.weights, key=lambda phrase: -key(self.weights[phrase]))

    def without(self, phrase: Phrase) -> TextOrPair:
        sides = list(self._sides)
        text = sides[phrase[0].side]
        sides[phrase[0].side] = text[: phrase[0].start].rstrip(" ") + text[phrase[-1].end :]
        return sides[0] if len(sides) == 1 else (sides[0], sides[1])

    def quote(self, phrase: Phrase) -> str:
        return self._sides[phrase[0].side][phrase[0].start : phrase[-1].end]


def explain(
    scheme: Scheme,
    read: Callable[[Iterable[TextOrPair]], np.ndarray],
    texts: Sequence[TextOrPair],
    readings_NC: np.ndarray,
    count: int,
) -> Iterator[Explanation]:
    """Yields the `count` weightiest phrases of each text. `read` gives the readings of texts.

    A phrase's weight is how far the answer's `support` falls when the phrase is deleted.
    """
    cases = [_Case(text) for text in texts]
    key: Callable[[float], float] = float if scheme.labels else abs  # a value is moved either way
    support_N = scheme.support(readings_NC, readings_NC)

    def weigh(phrases: Iterable[list[Phrase]]) -> None:
        trials = [(row, phrase) for row, its in enumerate(phrases) for phrase in its]
        rows = [row for row, _ in trials]
        found_TC = read(cases[row].without(phrase) for row, phrase in trials)
        falls_T = support_N[rows] - scheme.support(found_TC, readings_NC[rows])
        for (row, phrase), fall in zip(trials, falls_T.tolist(), strict=True):
            cases[row].weights[phrase] = fall

    weigh(case.first_phrases() for case in cases)
    weigh(case.finer_phrases(key) for case in cases)
    for case in cases:
        yield [
            {"text": case.quote(phrase), "weight": float(f"{case.weights[phrase]:.4g}")}
            for phrase in case.ranked(key)[:count]
        ]
