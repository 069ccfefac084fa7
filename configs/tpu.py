"""The recipe of `gpu.py`, for a TPU VM or slice. Untuned: it has been compiled, and not run."""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.load_config("gpu")
    config.device.platform = "tpu"
    config.joint.accumulation = 1
    return config
