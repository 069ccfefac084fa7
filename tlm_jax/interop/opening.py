"""Opens a model by whatever names it."""

from tlm_jax.training import runs


def open_model(source: str, prefer: str) -> runs.Trained:
    return runs.open_trained(source, prefer)
