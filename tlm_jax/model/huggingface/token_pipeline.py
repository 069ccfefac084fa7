"""The spans that transformers' pipeline gives with an exported tagger, to score the export by.

It reads only a row's worth of a text, and takes each token's best tag whatever its neighbours are.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tlm_jax.kinds import spans
from tlm_jax.model.model import Model
from tlm_jax.model.scoring.split import Split
from tlm_jax.records import packing
from tlm_jax.records.vocabulary import Vocabulary

STRATEGIES = ("first", "simple")  # of its `aggregation_strategy`: by words, and by tokens


def _is_subword(tokens: Vocabulary, text: str, number: int, start: int, end: int) -> bool:
    """Returns what the pipeline takes for a later part of a word."""
    if number == tokens.unknown:
        return False
    if getattr(tokens.tokenizer.model, "continuing_subword_prefix", None):
        return len(tokens.tokenizer.id_to_token(number) or "") != end - start
    return start > 0 and " " not in text[start - 1 : start + 1]


def _spans(
    tokens: Vocabulary, text: str, row: list[tuple[int, int, int, int]], strategy: str
) -> Iterator[tuple[int, int, int]]:
    """`row` has the id, the tag, the start and the end of each token."""
    groups: list[list[int]] = []  # the start, the end and the type of each, which is -1 outside
    for number, tag, start, end in row:
        goes_on = groups and tag % 2 == 0 and groups[-1][2] == (tag - 1) // 2
        if goes_on or (
            groups and strategy == "first" and _is_subword(tokens, text, number, start, end)
        ):
            groups[-1][1] = end
        else:
            groups.append([start, end, (tag - 1) // 2])
    return ((*spans.trimmed(text, start, end), its) for start, end, its in groups if its >= 0)


def guesses(model: Model, rows: Split) -> dict[str, np.ndarray]:
    """Returns the guess for the rows under each of `STRATEGIES`."""
    tokens = model.tokenizer
    assert tokens
    found = model.chunk(rows.texts).tokenized
    cut = [packing.truncate(ids, model.network.length, tokens.sep, False) for ids in found.lists()]
    logits_TK = model.network.token_logits(cut, tokens)
    tags = iter(model.mix.outputs({"network": logits_TK}).argmax(1).tolist())
    each: list[Any] = []
    for ids, first in zip(cut, found.ids.starts.tolist(), strict=True):
        offsets = found.offsets_T2[first : first + len(ids)].tolist()
        each.append([(n, next(tags), *its) for n, its in zip(ids, offsets, strict=True)][1:-1])
    return {
        strategy: np.fromiter(
            (
                frozenset(_spans(tokens, str(text), row, strategy))
                for text, row in zip(rows.texts, each, strict=True)
            ),
            object,
        )
        for strategy in STRATEGIES
    }
