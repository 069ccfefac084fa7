"""The default of every key: an encoder that learns its embeddings from scratch, with no vectors.

It has 3 layers of width 128, reads 26M tokens, and takes about 25 minutes on two cores. It was the
first release's `cpu.py`. `quick.py` scores higher, in a sixth of the time.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    return tlm_jax.default_config()
