"""The recipe for a few minutes on a CPU: word vectors from the whole corpus, then a short run.

    python -m tlm_jax.main --config configs/quick.py --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

It takes 4 minutes on two cores, and is untuned. docs/results.md has its scores.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.default_config()
    config.vocabulary.size = 32768
    config.vectors.size = 256
    config.model.update(layers=2, heads=4, local_layers=1, window=2)
    config.rows.update(task_length=96, external_length=64)
    config.joint.update(steps=1500, batch_size=32, rho1=7, rho2=0.5, beta2=0.98, softmax="batch")
    config.finetune.update(steps=400, batch_size=16, eval_every=0.2)
    return config
