"""BERT's masking, drawn on the device for a whole batch."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp

from tlm_jax.network import flops


class Masked(NamedTuple):
    """The P places of each row that may be predicted. `weights` is 0 for those that are not."""

    places: jax.Array
    originals: jax.Array
    weights: jax.Array


@dataclasses.dataclass(frozen=True)
class Masking:
    """`rows_of_candidates` is the batch's size if its own targets are the candidates, or else 0."""

    rate: float
    vocabulary_size: int
    mask: int
    special: tuple[int, ...]
    rows_of_candidates: int = 0

    def __call__(
        self, key: jax.Array, tokens_BL: jax.Array, segments_BL: jax.Array, empty_rows: int = 0
    ) -> tuple[jax.Array, Masked]:
        """The corrupted tokens, and what to predict.

        A row gets `rate` times its ordinary tokens, rounded up or down at random. So each token
        is chosen with probability `rate`, and P = ceil(rate × L) can never overflow. The last
        `empty_rows` take no random numbers, so that padding a batch leaves its masks as they are.
        """
        length = tokens_BL.shape[1]
        cap = flops.predicted_places(self.rate, length)
        draws = jax.random.uniform(key, (4, len(tokens_BL) - empty_rows, length))
        priority, fate, word, rounding = jnp.pad(draws, [(0, 0), (0, empty_rows), (0, 0)])
        ordinary = (segments_BL > 0) & ~jnp.isin(tokens_BL, jnp.array(self.special))
        count_B = jnp.floor(self.rate * ordinary.sum(-1) + rounding[:, 0] * 0.9999)
        places_BP = jax.lax.top_k(jnp.where(ordinary, priority, -1), cap)[1]
        used_BP = jnp.arange(cap) < count_B[:, None]
        at_place_BPL = (places_BP[..., None] == jnp.arange(length)) & used_BP[..., None]
        random_word = jnp.minimum(word * self.vocabulary_size, self.vocabulary_size - 1).astype(int)
        replaced = jnp.where(fate < 0.8, self.mask, jnp.where(fate < 0.9, random_word, tokens_BL))
        originals_BP = (at_place_BPL * tokens_BL[:, None]).sum(-1)
        masked = Masked(places_BP, originals_BP, used_BP.astype(jnp.float32))
        return jnp.where(at_place_BPL.any(1), replaced, tokens_BL), masked
