"""The default recipe, for a few minutes on a CPU: word vectors from the corpus, then a short run.

    python -m tlm_jax.main --config configs/quick.py --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

It takes about 4 minutes on two cores. Its values are the defaults of `tlm_jax/config/schema.py`.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    return tlm_jax.default_config()
