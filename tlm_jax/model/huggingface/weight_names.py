"""Which of our weights make up each tensor of a transformers model, for import and export alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from tlm_jax.model.huggingface import hf_config
from tlm_jax.model.huggingface.family import HEAD
from tlm_jax.network.network import Weights
from tlm_jax.network.spec import Spec

_LEAVES = {"kernel": "weight", "embedding": "weight", "scale": "weight", "bias": "bias"}


class Piece(NamedTuple):
    """One of our arrays, or one layer of it."""

    path: str
    layer: int | None

    def view(self, arrays: dict[str, Any]) -> np.ndarray:
        """As PyTorch lays it out, with outputs first."""
        array = arrays[self.path] if self.layer is None else arrays[self.path][self.layer]
        return array.T if self.path.endswith("kernel") else array


def flatten(weights: Weights) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(weights)
    return {"/".join(entry.key for entry in path): leaf for path, leaf in leaves}


def _links(spec: Spec, paths: list[str]) -> Iterator[tuple[str, Piece]]:
    family = hf_config.family_of(spec)
    modules = dict(family.modules)
    if spec.head_activation == "gelu":
        modules |= family.gelu_head
    if f"{HEAD}/dense/kernel" not in paths:  # a tagger's one layer has this name in every family
        modules[f"{HEAD}/out"] = "classifier"
    for module, theirs in modules.items():
        for leaf in (leaf for leaf in _LEAVES if f"{module}/{leaf}" in paths):
            for i in range(spec.layers) if "/layers/" in module else [None]:
                following = "final_norm"
                if i is not None and i + 1 < spec.layers:
                    following = f"layers.{i + 1}.attn_norm"
                name = theirs.format(i=i, following_norm=following)
                yield f"{name}.{_LEAVES[leaf]}", Piece(f"{module}/{leaf}", i)


def pieces_by_name(spec: Spec, weights: Weights) -> dict[str, list[Piece]]:
    """`weights` may be shapes. In `modern`, they may have an MLM head or a task head, not both."""
    found: dict[str, list[Piece]] = {}
    for name, piece in _links(spec, list(flatten(weights))):
        found.setdefault(name, []).append(piece)
    return found


def to_transformers(spec: Spec, weights: Weights) -> dict[str, np.ndarray]:
    arrays = flatten(jax.tree.map(np.asarray, weights))
    return {
        name: np.ascontiguousarray(np.concatenate([piece.view(arrays) for piece in pieces]))
        for name, pieces in pieces_by_name(spec, weights).items()
    }
