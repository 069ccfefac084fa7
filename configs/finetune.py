"""Fine-tunes a trained encoder on any task, with the encoder's own vocabulary.

    python -m tlm_jax.main --config configs/finetune.py --workdir RUN2 \\
        --config.init_from=RUN --config.task.path=TASK

`init_from` is a run, one of its checkpoints, or a Hugging Face model of a family that
docs/models.md lists. The optimiser and the rate follow from it, unless you set them. For
task-driven continued pretraining, also give `joint.steps` and a corpus. If the task adds classes
to those of `init_from`, training goes on from its classifier.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.load_config("base")
    config.model.dropout = 0.1
    config.rows.external_length = 128
    config.joint.update(steps=0, batch_size=32, mask_rate=0.15)
    config.joint.update(optimizer="adamw", learning_rate=1e-4)
    config.finetune.update(steps=1500, passes=10, batch_size=32)
    config.finetune.update(optimizer="auto", learning_rate=None)
    # The fast recipe's additions have been scored on its own encoders only.
    config.finetune.update(keep_head=False, adversarial=0.0)
    return config
