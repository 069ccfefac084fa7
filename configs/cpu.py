"""The fast recipe, sized for about 30 minutes on two cores."""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    return tlm_jax.default_config()
