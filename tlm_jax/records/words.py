"""Groups a text's tokens into the words that a task of entities tags.

Where a word starts follows from the ids alone, so an exported graph finds the same words. In a
script with no spaces, each token is a word.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tlm_jax.kinds import chains, scripts, spans
from tlm_jax.kinds.chains import TagScores, Words
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.read import tables
from tlm_jax.records import ragged
from tlm_jax.records.ragged import Ragged
from tlm_jax.records.vocabulary import Vocabulary


class Roles(NamedTuple):
    """Says of each piece whether it is text, may go on with a word, and may have more after it."""

    is_text_V: np.ndarray
    joins_V: np.ndarray
    is_open_V: np.ndarray


@functools.lru_cache(2)
def roles(tokens: Vocabulary, scheme: Scheme) -> Roles:
    assert isinstance(scheme, spans.Spans)
    is_text_V = ~np.isin(np.arange(tokens.size), tokens.special)
    spellings = [spelling or " " for spelling in tokens.spellings]
    joins_V, is_open_V = np.array([[scripts.is_letter(s[i]) for s in spellings] for i in (0, -1)])
    return Roles(is_text_V, joins_V & (not scheme.within_words), is_open_V)


class Tokenized(NamedTuple):
    """Holds the T tokens of some texts end to end, with [CLS] and [SEP], and the W words they form.

    Attributes:
        offsets_T2: where each token is in its text.
        firsts_W, lasts_W: the places of each word's first and last token.
    """

    ids: Ragged
    offsets_T2: np.ndarray
    firsts_W: np.ndarray
    lasts_W: np.ndarray
    words: Words

    def tag_scores(self, logits_TK: np.ndarray) -> TagScores:
        """Gives each word the network's logits for its first token."""
        tags = logits_TK.shape[1]
        return TagScores(self.words, logits_TK[self.firsts_W], np.zeros((tags, tags), np.float32))

    def lists(self) -> list[list[int]]:
        return [ids.tolist() for ids in np.split(self.ids.values, self.ids.starts[1:])]


def tokenized(texts: Sequence[str], tokens: Vocabulary, scheme: Scheme) -> Tokenized:
    encodings = tokens.tokenizer.encode_batch(list(map(tables.as_given, texts)))
    ids = Ragged.of([encoding.ids for encoding in encodings], np.int32)
    offsets_T2 = np.array([pair for encoding in encodings for pair in encoding.offsets], np.int64)
    is_text_V, joins_V, is_open_V = roles(tokens, scheme)
    goes_on_T = joins_V[ids.values] & np.roll(is_open_V[ids.values], 1)
    firsts_W = np.flatnonzero(is_text_V[ids.values] & ~goes_on_T)
    lasts_W = np.flatnonzero(is_text_V[ids.values] & ~np.roll(goes_on_T, -1))
    counts_N = np.diff(firsts_W.searchsorted(ids.lengths.cumsum()), prepend=0)
    offsets_W2 = np.column_stack([offsets_T2[firsts_W, 0], offsets_T2[lasts_W, 1]])
    return Tokenized(ids, offsets_T2, firsts_W, lasts_W, Words(texts, counts_N, offsets_W2))


def word_tags(words: Words, labels: Sequence[Sequence[float]], scheme: Scheme) -> np.ndarray:
    """Returns the [W] tags that encoded labels give to the words."""
    each = zip(np.split(words.offsets_W2, words.counts_N.cumsum()[:-1]), labels, strict=True)
    return np.concatenate([spans.tags_of(its, label, len(scheme.labels)) for its, label in each])


def token_tags(
    found: Tokenized, labels: Sequence[Sequence[float]], scheme: Scheme
) -> list[list[int]]:
    """Returns a tag for each token of each text. A word's later tokens go on with its span."""
    tags_W = word_tags(found.words, labels, scheme)
    sizes_W = found.lasts_W - found.firsts_W + 1
    tags_T = np.zeros(len(found.ids.values), np.int64)
    in_words = ragged.within(len(tags_T), found.firsts_W, found.lasts_W + 1)
    tags_T[in_words] = chains.inside(tags_W).repeat(sizes_W)
    tags_T[found.firsts_W] = tags_W
    return [tags.tolist() for tags in np.split(tags_T, found.ids.starts[1:])]
