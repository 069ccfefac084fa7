"""Training compute: as the paper counts it, and as the matrix products really done."""

import math

from tlm_jax.network.network import Network

# From Yao et al. (2022), Table 1.
PRETRAINING_FLOPS = {
    "BERT-Base": 2.79e19,
    "BERT-Large": 9.07e19,
    "RoBERTa-Base": 1.54e21,
    "RoBERTa-Large": 4.36e21,
}


def training_flops(parameters: int, tokens: int) -> float:
    """The paper's formula. `tokens` is steps × batch × length, padding included."""
    return 6.0 * parameters * tokens


def predicted_places(mask_rate: float, length: int) -> int:
    """The places of a row at which MLM logits are computed."""
    return math.ceil(mask_rate * length - 1e-6)


def model_flops_a_row(
    network: Network, length: int, mask_rate: float, rows_of_candidates: int, *, mlm_only: bool
) -> float:
    """The products of a forward and a backward pass, which is what utilisation is measured by.

    Look-ups, the optimiser, rematerialisation and the small task head do not count.
    A masked place is scored against the targets of so many rows, or with 0 against every piece.
    """
    spec = network.spec
    mlp = (3 if spec.architecture.gated_mlp else 2) * spec.mlp_width
    attention = spec.width * (3 * spec.width + 2 * length)
    rest = spec.width * (spec.width + mlp)
    places = predicted_places(mask_rate, length)
    head = spec.width * (spec.width + (rows_of_candidates * places or spec.vocabulary_size))
    skipped = (length - places) * rest if mlm_only and not network.execution.scans(spec) else 0
    embedding = 4.0 * length * spec.vector_size * spec.width  # fixed vectors take no gradient
    return embedding + 6.0 * (length * spec.layers * (attention + rest) - skipped + places * head)
