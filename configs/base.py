"""An encoder that learns its embeddings from scratch: no word vectors, and no local layer.

It has 3 layers of width 128, reads 26M tokens, and takes about 25 minutes on two cores. `quick.py`
scores higher in a sixth of the time. The recipes that have no word vectors start from this one.
"""

from ml_collections import ConfigDict

import tlm_jax


def get_config() -> ConfigDict:
    config = tlm_jax.default_config()
    config.shape_by_minutes = False  # the rule of sizes is for networks with word vectors
    config.vocabulary.size = 4096
    config.vectors.size = 0
    config.model.update(layers=3, heads=2, local_layers=0, window=64, primed=False)
    config.rows.task_length = 128
    config.joint.update(steps=6000, batch_size=64, beta2=0.999, muon_steps=5, softmax="vocabulary")
    config.joint.update(rho2=20.0, task_mask_rate=None)
    config.finetune.update(steps=800, batch_size=16)
    config.finetune.update(muon_steps=5, embedding_dropout=0.0, eval_every=0.1)
    return config
