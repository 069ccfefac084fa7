"""The recipe of `quick.py` with a larger encoder, on over four times the text.

    python -m tlm_jax.main --config configs/cpu.py --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

It takes 27 minutes on one core. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.load_config("quick")
    config.model.update(layers=3, width=160)
    config.rows.task_length = 128
    config.joint.update(steps=4000, batch_size=48)
    config.finetune.update(steps=550, batch_size=12)
    return config
