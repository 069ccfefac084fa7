"""Which of our weights make up each tensor of a transformers model, for import and export alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from tlm_jax.model.network import Weights, head_name
from tlm_jax.model.spec import Spec

_LEAVES = {"kernel": "weight", "embedding": "weight", "scale": "weight", "bias": "bias"}
_HEAD = f"heads/{head_name(0)}"

# Our modules, and theirs. Where several of ours share one of theirs, they are joined in order.
_BERT = {
    "encoder/tokens": "bert.embeddings.word_embeddings",
    "encoder/positions": "bert.embeddings.position_embeddings",
    "encoder/types": "bert.embeddings.token_type_embeddings",
    "encoder/norm": "bert.embeddings.LayerNorm",
    "encoder/layers/query": "bert.encoder.layer.{i}.attention.self.query",
    "encoder/layers/key": "bert.encoder.layer.{i}.attention.self.key",
    "encoder/layers/value": "bert.encoder.layer.{i}.attention.self.value",
    "encoder/layers/output": "bert.encoder.layer.{i}.attention.output.dense",
    "encoder/layers/mid_norm": "bert.encoder.layer.{i}.attention.output.LayerNorm",
    "encoder/layers/up": "bert.encoder.layer.{i}.intermediate.dense",
    "encoder/layers/down": "bert.encoder.layer.{i}.output.dense",
    "encoder/layers/end_norm": "bert.encoder.layer.{i}.output.LayerNorm",
    "mlm/dense": "cls.predictions.transform.dense",
    "mlm/norm": "cls.predictions.transform.LayerNorm",
    "mlm": "cls.predictions",
    f"{_HEAD}/dense": "bert.pooler.dense",
    f"{_HEAD}/out": "classifier",
}
_AUTHORS_HEAD = {f"{_HEAD}/dense": "cls_layer.0", f"{_HEAD}/out": "cls_layer.2"}
_MODERN = {
    "encoder/tokens": "model.embeddings.tok_embeddings",
    "encoder/norm": "model.embeddings.norm",
    "encoder/layers/query": "model.layers.{i}.attn.Wqkv",
    "encoder/layers/key": "model.layers.{i}.attn.Wqkv",
    "encoder/layers/value": "model.layers.{i}.attn.Wqkv",
    "encoder/layers/output": "model.layers.{i}.attn.Wo",
    "encoder/layers/mid_norm": "model.layers.{i}.mlp_norm",
    "encoder/layers/up": "model.layers.{i}.mlp.Wi",
    "encoder/layers/gate": "model.layers.{i}.mlp.Wi",
    "encoder/layers/down": "model.layers.{i}.mlp.Wo",
    "encoder/layers/end_norm": "model.{following_norm}",
    "mlm/dense": "head.dense",
    "mlm/norm": "head.norm",
    "mlm": "decoder",
    f"{_HEAD}/dense": "head.dense",
    f"{_HEAD}/norm": "head.norm",
    f"{_HEAD}/out": "classifier",
}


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
    modules = _MODERN
    if spec.is_bert:
        modules = _BERT | (_AUTHORS_HEAD if spec.head_activation == "gelu" else {})
    for module, theirs in modules.items():
        for leaf in (leaf for leaf in _LEAVES if f"{module}/{leaf}" in paths):
            for i in range(spec.layers) if "/layers/" in module else [None]:
                last = i is None or i + 1 == spec.layers
                following = "final_norm" if last else f"layers.{(i or 0) + 1}.attn_norm"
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
