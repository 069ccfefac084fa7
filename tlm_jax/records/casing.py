"""Turns a lower-cased vocabulary of ours into one for entities, in which case shows in the ids.

`Paris` and `PARIS` become pieces beside `paris`. Each starts from that piece's word vector, with a
fixed direction added for each trait of its shape. So what is counted of a word is shared by all
its spellings, and what is learnt of a capital holds for every word.
"""

import collections
from collections.abc import Iterator, Sequence

import numpy as np

from tlm_jax.kinds import scripts
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.kinds.spans import Spans
from tlm_jax.records import vocabulary
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.records.word_vectors import WordVectors

Labelled = tuple[Scheme, str, Sequence[float]]  # a training text, and its encoded spans

_LONGEST_IN_CAPITALS = 4  # letters. A longer piece gets them only if the task has it so
_MOST_CHARACTERS = 2 << 20  # of the rows that are looked at
_FEWEST_TEXTS = 2
_MOST_ROUNDS = 6
_TRAIT_LENGTH = 0.5  # beside a vector of length 1


def _spellings(piece: str) -> Iterator[str]:
    letters = piece.removeprefix("##")
    if letters == piece:
        yield piece.capitalize()
    if len(letters) <= _LONGEST_IN_CAPITALS:
        yield piece.upper()


def _seen_spellings(tokens: Vocabulary, texts: Sequence[str]) -> dict[str, int]:
    """Returns how several texts spell a piece, or any spells a character, with the piece's id."""
    texts = list(map(vocabulary.own_normalizer(cased=True).normalize_str, dict.fromkeys(texts)))
    counts: collections.Counter[tuple[str, int]] = collections.Counter()
    for text, its in zip(texts, tokens.tokenizer.encode_batch(texts), strict=True):
        found = zip(its.tokens, its.ids, its.offsets, strict=True)
        counts.update(
            {
                ("##" * piece.startswith("##") + text[start:end], number)
                for piece, number, (start, end) in found
                if piece not in vocabulary.SPECIAL_TOKENS
                and text[start:end] != text[start:end].lower()
            }
        )
    seen = {piece: number for (piece, number), n in sorted(counts.items()) if n >= _FEWEST_TEXTS}
    for capital in sorted(filter(str.isupper, set().union(*texts))):  # `İ` is no piece's capital
        for start in ("", "##"):
            if number := tokens.tokenizer.token_to_id(start + capital.lower()[0]):
                seen.setdefault(start + capital, number)
    return seen


def _crossing(tokens: Vocabulary, rows: Sequence[Labelled]) -> set[str]:
    """Returns the pieces that reach over the end of a span, where no space would show it."""
    found = set()
    encodings = tokens.tokenizer.encode_batch([text for _, text, _ in rows])
    for (scheme, text, label), its in zip(rows, encodings, strict=True):
        pieces, offsets = its.tokens, its.offsets
        for edge in map(int, [*label[::3], *label[1::3]]):
            place = its.char_to_token(edge)
            may_cut = isinstance(scheme, Spans) and scheme.within_words
            if place and offsets[place][0] < edge and (may_cut or scripts.is_unspaced(text[edge])):
                found.add(pieces[place])
    return {p for p in found - set(vocabulary.SPECIAL_TOKENS) if len(p.removeprefix("##")) > 1}


def cased(tokens: Vocabulary, rows: Sequence[Labelled]) -> tuple[Vocabulary, np.ndarray]:
    """Returns the vocabulary for these training rows, and the id in `tokens` of each piece."""
    rows = rows[:: 1 + sum(len(text) for _, text, _ in rows) // _MOST_CHARACTERS]
    sources = {piece: number for number, piece in enumerate(vocabulary.pieces_of(tokens.tokenizer))}
    for piece, number in list(sources.items())[len(vocabulary.SPECIAL_TOKENS) :]:
        for spelling in _spellings(piece):
            sources.setdefault(spelling, number)
    for spelling, number in _seen_spellings(tokens, [text for _, text, _ in rows]).items():
        sources.setdefault(spelling, number)
    for _ in range(_MOST_ROUNDS):
        crossing = _crossing(Vocabulary(vocabulary.own_tokenizer(list(sources), cased=True)), rows)
        if not crossing:
            break
        sources = {piece: number for piece, number in sources.items() if piece not in crossing}
    result = Vocabulary(vocabulary.own_tokenizer(list(sources), cased=True))
    return result, np.array(list(sources.values()))


def lower_ids(tokens: Vocabulary) -> np.ndarray:
    """Returns for each piece the id of its lower-case spelling, or else its own."""
    ids = tokens.tokenizer.get_vocab()
    lower = np.arange(tokens.size)
    for piece, number in ids.items():
        lower[number] = ids.get(piece.lower(), number)
    return lower


def vectors_for(tokens: Vocabulary, sources: np.ndarray, counted: WordVectors) -> WordVectors:
    """Returns the vectors of a `cased` vocabulary. The corpus's shares stay with lower case."""
    pieces = vocabulary.pieces_of(tokens.tokenizer)
    letters = [piece.removeprefix("##") for piece in pieces]
    traits_V4 = np.array(
        [
            [
                its[:1].isupper(),
                its[1:] != its[1:].lower(),
                any(map(str.isdigit, its)),
                its != piece,
            ]
            for piece, its in zip(pieces, letters, strict=True)
        ],
        np.float32,
    )
    size = counted.vectors.shape[1]
    directions_4E = np.random.default_rng(0).choice([-1, 1], (4, size)) * _TRAIT_LENGTH / size**0.5
    vectors_VE = counted.vectors[sources] + traits_V4 @ directions_4E.astype(np.float32)
    is_first = np.isin(np.arange(len(sources)), np.unique(sources, return_index=True)[1])
    return WordVectors(vectors_VE.astype(np.float16), counted.shares[sources] * is_first)
