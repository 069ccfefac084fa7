"""The recipe of `quick.py` at BERT-Base's depth and width, for GPUs. It has not been run on one.

It spends about the FLOPs of the paper's small scale, and wants a corpus of many gigabytes.
`gpu.py:FLOPS`, as in `gpu.py:4e19`, is sized for another budget. docs/scaling.md has the rule.
A batch is split into passes that fit one GPU. With several, lower `joint.accumulation`.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config(flops: float = 3e18) -> ConfigDict:
    return tlm_jax.default_config(flops, "gpu")
