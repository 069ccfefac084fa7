"""The fast recipe at BERT-Base size, for GPUs. Untuned: it has not been run on one.

It spends about the FLOPs of the paper's small scale, and wants a corpus of many gigabytes.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.load_config("base")
    config.device.platform = "gpu"
    config.vocabulary.size = 32768
    # A gated MLP of 2048 has as many weights as BERT's plain one of 3072.
    config.model.update(layers=12, width=768, heads=12, mlp_width=2048)
    config.rows.update(task_length=256, external_length=256)
    config.joint.update(steps=64_000, batch_size=256, learning_rate=1e-3)
    config.joint.accumulation = 4  # so that one GPU is enough; with several, lower it
    config.finetune.update(steps=2000, batch_size=32, learning_rate=5e-5, dropout=0.1)
    config.mesh.fsdp = -1
    config.checkpoint.every = 2000
    return config
