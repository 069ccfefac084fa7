"""The files of an export: one graph of the members and their mix, the tokenizer and the labels."""

import dataclasses
import json

import numpy as np
from tokenizers import Tokenizer, normalizers

from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.spans import Spans
from tlm_jax.model.model import Model
from tlm_jax.model.onnx import FACTS_KEY, LABELS_FILE, MODEL_FILE, tagging
from tlm_jax.model.onnx.graph import Graph, Int8Graph
from tlm_jax.model.onnx.tokens import Tokens
from tlm_jax.model.runs.run import Results
from tlm_jax.records import vocabulary, windows, words
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.store import migrations, storage

_SQUASHES = {Classification.problem_type: "Softmax", Multilabel.problem_type: "Sigmoid"}


def _graph_bytes(model: Model, graph: Graph, limit: int, scores: Results) -> bytes:
    assert model.tokenizer
    op = graph.op
    scheme = model.scheme
    tokens = Tokens(graph, model.tokenizer.sep, limit, model.may_take_pairs)
    if scheme.marks_spans:
        tokens.words = tagging.GraphWords(tokens, words.roles(model.tokenizer, model.schemes[0]))
    weighted = [
        op("Mul", model.member(name).to_graph(tokens), float(weight))
        for name, weight in model.mix.weights.items()
    ]
    outputs_BC = op("Sum", *weighted, np.array(model.mix.bias, np.float32))
    if tokens.words and isinstance(scheme, Spans):
        moves = (w * model.member(name).transitions for name, w in model.mix.weights.items())
        transitions_KK = sum(moves, np.zeros((scheme.outputs, scheme.outputs)))
        found = tagging.decoded(tokens.words, outputs_BC, transitions_KK, scheme.calibration)
        graph.output("tags", found[0], "length", whole=True)
        graph.output("confidences", found[1], "length")
    elif scheme.labels:
        graph.output(
            "probabilities", op(_SQUASHES[scheme.problem_type], outputs_BC), scheme.outputs
        )
    else:
        scaled_B = op("Mul", op("Squeeze", outputs_BC, [1]), float(scheme.deviation))
        graph.output("value", op("Add", scaled_B, float(scheme.mean)))
    if not tokens.words:
        graph.output(
            "embedding", *(tokens.embedding or (op("Slice", outputs_BC, [0], [0], [1]), 0))
        )
    facts = {
        "format_version": migrations.version_of(MODEL_FILE),
        "scheme": model.schemes[0].to_json(),
        "origin": dataclasses.asdict(model.origin),
        "results": scores,
        "familiarity": model.familiarity and model.familiarity.to_json(),
    }
    return graph.to_bytes({FACTS_KEY: json.dumps(facts)})


def _cleaning(tokens: Vocabulary) -> list[normalizers.Normalizer]:
    """Returns what `predict` does to a text first, where the tokenizer would not do it anyway."""
    own = tokens.tokenizer.normalizer
    steps: list[normalizers.Normalizer] = []
    if own is None or own.normalize_str("e\u0301") != "\u00e9":
        steps.append(normalizers.NFC())
    added = tokens.tokenizer.get_added_tokens_decoder().values()
    # ModernBERT has tokens for runs of spaces, and they would be stripped to nothing.
    has_blank_tokens = any(token.content.isspace() for token in added)
    if tokens.encode([" a\n"]) != tokens.encode(["a"]) and not has_blank_tokens:
        steps.append(normalizers.Strip())
    return steps


def _standalone(tokens: Vocabulary, length: int | None) -> Tokenizer:
    """Returns a copy that pads by itself. With a `length`, it also cleans and truncates."""
    tokenizer = Tokenizer.from_str(tokens.tokenizer.to_str())
    if length and (steps := _cleaning(tokens)):
        if tokenizer.normalizer is not None:
            steps.append(tokenizer.normalizer)
        tokenizer.normalizer = normalizers.Sequence(steps)
    pad = tokens.pad or 0
    if length:
        tokenizer.enable_truncation(length)
    tokenizer.enable_padding(pad_id=pad, pad_token=tokenizer.id_to_token(pad))
    return tokenizer


def files_of(model: Model, scores: Results, *, int8: bool) -> dict[str, bytes]:
    """Returns the content of each file by its name. The graph states `scores` as its own."""
    for name in model.mix.weights:
        model.member(name).check_exportable(model.source)
    assert model.tokenizer
    limit = model.limit or windows.limit_for(model.network.length)
    return {
        vocabulary.FILE: _standalone(model.tokenizer, None if model.marks_spans else limit)
        .to_str()
        .encode(),
        LABELS_FILE: storage.json_bytes(model.scheme.output_names),
        MODEL_FILE: _graph_bytes(model, Int8Graph() if int8 else Graph(), limit, scores),
        **model.threshold_files(),
    }
