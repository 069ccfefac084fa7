"""The recipe of `tlm fit`: the best on dev of every member and their blend, in so many minutes.

    python -m tlm_jax.main --config configs/fit.py --workdir RUN \\
        --config.task.path=TASK --config.minutes=5

The network is that of `quick.py`, in the shape that the minutes pay for.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.default_config()
    config.update(minutes=10.0, blend=True, few_rows=500)
    config.finetune.passes = 10
    return config
