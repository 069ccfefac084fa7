"""The fast recipe, sized for about 30 minutes on two cores. docs/results.md has its scores.

    python -m tlm_jax.main --config configs/cpu.py --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

The defaults of every key are this recipe: 3 layers of width 128, and 26M tokens in the joint stage.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    return tlm_jax.default_config()
