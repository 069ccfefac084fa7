"""A real `Model`, for tests in which what its member has learnt does not matter."""

import types

from tlm_jax.model.mixing import Mix
from tlm_jax.model.model import Model
from tlm_jax.model.scoring.split import Origin


def model_of(scheme, origin=None, outputs=None, **fields):
    """`outputs` gives the logits of a `Chunk`."""
    members = {"stand-in": types.SimpleNamespace(outputs=outputs)}
    mix = Mix({"stand-in": 1.0})
    return Model("a stand-in", (scheme,), None, members, mix, origin or Origin(), **fields)
