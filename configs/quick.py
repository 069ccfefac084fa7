"""The recipe for a few minutes on a CPU: word vectors from the whole corpus, then a short run.

    python -m tlm_jax.main --config configs/quick.py --workdir RUN \\
        --config.task.path=TASK --config.corpus.path='GLOB'

It takes about 4 minutes on two cores. docs/results.md has its scores, and what else was tried.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.default_config()
    config.vocabulary.size = 65536
    config.vectors.size = 384
    config.model.update(layers=2, heads=4, local_layers=1, window=2, primed=True)
    config.rows.update(task_length=96, external_length=64)
    config.joint.update(steps=1400, batch_size=32, beta2=0.98, muon_steps=3, softmax="batch")
    # So short a run must learn the task in this stage too, and heavy masking hides its cues.
    config.joint.update(rho2=0.3, task_mask_rate=0.08)
    config.finetune.update(steps=400, muon_steps=3, embedding_dropout=0.15, eval_every=0.2)
    return config
