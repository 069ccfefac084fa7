"""The recipe of `quick.py` at BERT-Base's depth and width, for GPUs. It has not been run on one.

It spends about the FLOPs of the paper's small scale, and wants a corpus of many gigabytes.
`gpu.py:FLOPS`, as in `gpu.py:4e19`, is sized for another budget. docs/scaling.md has the rule.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config(flops: float = 3e18) -> ConfigDict:
    config = tlm_jax.default_config(flops, "gpu")
    # So that one GPU is enough. With several, lower it.
    config.joint.accumulation = max(1, config.joint.batch_size // 128)
    return config
