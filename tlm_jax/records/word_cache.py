"""Tokenizes a large text several times faster, by cutting each distinct word only once."""

import itertools
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from tlm_jax.records.vocabulary import TextOrPair, Vocabulary, own_normalizer, own_pre_tokenizer

_IDS = pa.list_(pa.int32())
_ENTRY_BYTES = 170
_BYTES_A_CHARACTER = 16
# BERT's tokenizers cut at all ASCII punctuation. But special tokens are spelt with brackets, and
# NFC joins three of the signs to a stroke that follows them.
_MARKS = sorted(set(string.punctuation) - set("[]<=>"))
_IS_MARK = np.isin(np.arange(256), [ord(mark) for mark in _MARKS])


def _split(texts: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Cuts texts before each space and around each mark, and returns where each text starts."""
    texts = texts.cast(pa.large_string())
    _, offsets, buffer = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    data = np.frombuffer(buffer, np.uint8)[bounds[0] : bounds[-1]]
    bounds = bounds - bounds[0]
    is_mark = _IS_MARK.take(data)
    is_start = np.append(is_mark | (data == ord(" ")), True)
    is_start[1:] |= is_mark
    is_start[bounds] = True
    starts = np.flatnonzero(is_start)
    words = pa.LargeStringArray.from_buffers(
        len(starts) - 1, pa.py_buffer(starts), pa.py_buffer(data)
    )
    return words, starts.searchsorted(bounds)


def _as_json(stage: Any) -> Any:
    return orjson.loads(stage.__getstate__())


def _stops_at_marks(tokens: Vocabulary) -> bool:
    """Returns whether the tokenizer never looks across a space or a mark, as with BERT's."""
    stages = orjson.loads(tokens.tokenizer.to_str())
    normalizer = stages["normalizer"] or {"normalizers": []}
    steps = {step["type"] for step in normalizer.get("normalizers", [normalizer])}
    own = [_as_json(own_normalizer(cased=cased)) for cased in (False, True)]
    return (
        stages["model"]["type"] == "WordPiece"
        and (steps <= {"NFC", "BertNormalizer"} or normalizer in own)
        and stages["pre_tokenizer"]
        in ({"type": "BertPreTokenizer"}, _as_json(own_pre_tokenizer(stages["model"]["vocab"])))
        and not any(set(token["content"]) & {" ", *_MARKS} for token in stages["added_tokens"])
        and tokens.encode([""]) == [[tokens.cls, tokens.sep]]
    )


class WordCache:
    """Encodes texts as `Vocabulary.encode` does, and remembers words. Threads may share it."""

    def __init__(self, tokens: Vocabulary, most_bytes: int = 100 << 20) -> None:
        self._most_bytes = most_bytes
        self._tokens = tokens
        self._usable = _stops_at_marks(tokens)
        self._pieces: dict[str, tuple[int, ...]] = {}
        self._bytes = 0

    def _cut(self, words: list[str]) -> list[tuple[int, ...]]:
        if self._bytes > self._most_bytes:
            self._pieces = {}  # not cleared, as another thread may be reading it
            self._bytes = 0
        pieces = self._pieces
        new = [word for word in words if word not in pieces]
        found = self._tokens.tokenizer.encode_batch_fast(new, add_special_tokens=False)
        pieces.update(zip(new, (tuple(encoding.ids) for encoding in found), strict=True))
        self._bytes += _ENTRY_BYTES * len(new) + _BYTES_A_CHARACTER * sum(map(len, new))
        return [pieces[word] for word in words]

    def pieces(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Returns all the texts' ids end to end, with no [CLS] or [SEP], and their counts."""
        if not self._usable:
            rows = pa.array([row[1:-1] for row in self._tokens.encode(texts.to_pylist())], _IDS)
            return rows.flatten().to_numpy(), np.diff(rows.offsets)
        split, firsts = _split(texts)
        words = split.dictionary_encode()
        pieces = pa.array(self._cut(words.dictionary.to_pylist()), _IDS).take(words.indices)
        return pieces.flatten().to_numpy(), np.diff(pieces.offsets.take(firsts))

    def encode(self, texts: Sequence[TextOrPair]) -> list[list[int]]:
        if not self._usable or not all(isinstance(text, str) for text in texts):
            return self._tokens.encode(texts)
        array, lengths = self.pieces(pa.array(texts, pa.string()))
        ids = array.tolist()
        return [
            [self._tokens.cls, *ids[start:stop], self._tokens.sep]
            for start, stop in itertools.pairwise([0, *lengths.cumsum().tolist()])
        ]
