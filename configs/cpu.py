"""The recipe of `quick.py` on seven times the FLOPs: a larger encoder, and more text.

    python -m tlm_jax.main --config configs/cpu.py --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

It takes 22 minutes on one core. `cpu.py:FLOPS`, as in `cpu.py:3e14`, is sized for another budget.
docs/scaling.md has the rule and its scores.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config(flops: float = 7e13) -> ConfigDict:
    return tlm_jax.default_config(flops)
