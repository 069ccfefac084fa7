"""Finds a long English text's key phrases by RAKE (Rose et al., 2010), to use as its query."""

import collections
import itertools
import re

TOP_PHRASES = 20

_STOP_WORDS = frozenset(
    """a an the this that these those each every some any all both few more most other such no
    i me my mine myself we us our ours you your yours yourself he him his himself she her hers
    herself it its itself they them their theirs themselves who whom whose which what when where
    why how am is are was were be been being have has had having do does did doing will would shall
    should can could may might must and but or nor if because as until while so than then though
    of at by for with about against between into through during before after above below to from
    up down in out on off over under again here there once only own same too very just not now
    also s t d m ll re ve don didn doesn isn wasn aren weren won""".split()  # noqa: SIM905
)
_WORD_OR_BREAK = re.compile(r"(\w+)|[^\w\s'’]")


def key_phrases(text: str) -> list[str]:
    """Returns the runs of words between stop words and punctuation, best first.

    A word scores the mean length of the phrases that it is in, and a phrase the sum of its words.
    """
    words = _WORD_OR_BREAK.findall(text.lower())
    runs = itertools.groupby(words, lambda word: bool(word) and word not in _STOP_WORDS)
    phrases = [tuple(run) for is_phrase, run in runs if is_phrase]
    frequency = collections.Counter(word for phrase in phrases for word in phrase)
    degree: collections.Counter[str] = collections.Counter()
    for phrase in phrases:
        for word in phrase:
            degree[word] += len(phrase)
    score = {phrase: sum(degree[word] / frequency[word] for word in phrase) for phrase in phrases}
    return [" ".join(phrase) for phrase in sorted(score, key=lambda phrase: -score[phrase])]


def query(text: str) -> str:
    """Returns the best phrases, or the text itself if it has only stop words."""
    return " ".join(key_phrases(text)[:TOP_PHRASES]) or text
