"""Training compute, counted as the paper counts it."""

# From Yao et al. (2022), Table 1.
PRETRAINING_FLOPS = {
    "BERT-Base": 2.79e19,
    "BERT-Large": 9.07e19,
    "RoBERTa-Base": 1.54e21,
    "RoBERTa-Large": 4.36e21,
}


def training_flops(parameters: int, tokens: int) -> float:
    """`tokens` is steps × batch × length, padding included."""
    return 6.0 * parameters * tokens
