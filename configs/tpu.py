"""The recipe of `gpu.py`, for a TPU VM or slice. It has not been run on one.

`tpu.py:FLOPS`, as in `tpu.py:4e19`, is sized for another budget. docs/scaling.md has the rule.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config(flops: float = 3e18) -> ConfigDict:
    return tlm_jax.default_config(flops, "tpu")
