"""The recipe of `quick.py`, sized for about ten minutes on one GPU. It has not been run on one.

An A100 does its FLOPs in 7 minutes at an eighth of its peak. It reads about 270M tokens, so it
wants a corpus of a few gigabytes.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    return tlm_jax.default_config(1.6e16, "gpu")
