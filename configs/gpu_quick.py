"""The recipe of `quick.py`, sized for ten minutes on one GPU. Untuned: it has not been run on one.

Its products are 1.6e16 FLOPs, which an A100 does in 7 minutes at an eighth of its peak. It reads
about 400M tokens, so it wants a corpus of a few gigabytes.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.load_config("quick")
    config.device.platform = "gpu"
    config.vectors.free_pieces = 16384
    config.model.update(layers=4, width=384, heads=6, mlp_width=768)
    config.rows.update(task_length=128, external_length=128)
    config.joint.update(steps=12_000, batch_size=256, learning_rate=2e-3, muon_steps=5)
    config.finetune.update(steps=800, batch_size=16, learning_rate=1e-3)
    config.finetune.update(muon_steps=5, eval_every=0.1)
    config.checkpoint.every = 4000
    return config
