"""Tokenizes a large text several times faster, by cutting each distinct word only once."""

import itertools
from collections.abc import Sequence

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from tlm_jax.records.vocabulary import TextOrPair, Vocabulary

_MAX_BYTES = 100 << 20
_ENTRY_BYTES = 170
_BYTES_A_CHARACTER = 16


def _stops_at_spaces(tokens: Vocabulary) -> bool:
    """Whether nothing in the tokenizer looks across a space, as nothing in BERT's does."""
    stages = orjson.loads(tokens.tokenizer.to_str())
    normalizer = stages["normalizer"] or {"normalizers": []}
    steps = {step["type"] for step in normalizer.get("normalizers", [normalizer])}
    return (
        steps <= {"NFC", "BertNormalizer"}
        and stages["pre_tokenizer"] == {"type": "BertPreTokenizer"}
        and stages["model"]["type"] == "WordPiece"
        and not any(" " in token["content"] for token in stages["added_tokens"])
        and tokens.encode([""]) == [[tokens.cls, tokens.sep]]
    )


class WordCache:
    """Gives what `Vocabulary.encode` does. Threads may share it."""

    def __init__(self, tokens: Vocabulary) -> None:
        self._tokens = tokens
        self._usable = _stops_at_spaces(tokens)
        self._pieces: dict[str, tuple[int, ...]] = {}
        self._bytes = 0

    def _cut(self, words: list[str]) -> list[tuple[int, ...]]:
        if self._bytes > _MAX_BYTES:
            self._pieces = {}  # not cleared, as another thread may be reading it
            self._bytes = 0
        pieces = self._pieces
        new = [word for word in words if word not in pieces]
        found = self._tokens.tokenizer.encode_batch_fast(new, add_special_tokens=False)
        pieces.update(zip(new, (tuple(encoding.ids) for encoding in found), strict=True))
        self._bytes += _ENTRY_BYTES * len(new) + _BYTES_A_CHARACTER * sum(map(len, new))
        return [pieces[word] for word in words]

    def encode(self, texts: Sequence[TextOrPair]) -> list[list[int]]:
        if not self._usable or not all(isinstance(text, str) for text in texts):
            return self._tokens.encode(texts)
        split = pc.split_pattern(pa.array(texts, pa.string()), " ")
        words = split.flatten().dictionary_encode()
        cuts = pa.array(self._cut(words.dictionary.to_pylist()), pa.list_(pa.int32()))
        pieces = cuts.take(words.indices)
        ids = pieces.flatten().to_numpy().tolist()
        bounds = pieces.offsets.take(split.offsets).to_pylist()  # of each text, in `ids`
        return [
            [self._tokens.cls, *ids[start:stop], self._tokens.sep]
            for start, stop in itertools.pairwise(bounds)
        ]
