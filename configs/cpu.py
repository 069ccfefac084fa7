"""The recipe of `quick.py` with a wider encoder, on two and a half times the text.

    python -m tlm_jax.main --config configs/cpu.py --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

It takes about 10 minutes on two cores. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.load_config("quick")
    config.model.width = 192
    config.rows.task_length = 128
    config.joint.update(steps=2200, batch_size=48)
    config.finetune.update(steps=450, batch_size=12)
    return config
