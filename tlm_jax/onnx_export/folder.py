"""The three files of an export."""

from tokenizers import Tokenizer, normalizers

from tlm_jax.errors import TlmError
from tlm_jax.io import exports, storage
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.network import Network
from tlm_jax.onnx_export import LABELS_FILE, MODEL_FILE, network
from tlm_jax.onnx_export.graph import Graph, Int8Graph
from tlm_jax.records import vocabulary
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.training.trained import Trained, threshold_files

_MOST_PARAMETERS = 530_000_000  # in float32, a protobuf message of 2 GiB


def model_bytes(model: Trained, scheme: Scheme, *, int8: bool) -> bytes:
    parameters = Network(model.spec, (scheme.outputs,)).parameters
    if parameters > _MOST_PARAMETERS:
        raise TlmError(
            f"The model has {parameters:,} parameters, and one ONNX file holds only "
            f"{_MOST_PARAMETERS:,}. Use export-hf."
        )
    # An imported model does not say what it was trained on.
    paired = scheme.paired or not model.origin.fingerprint
    graph = Int8Graph() if int8 else Graph()
    return network.build(graph, model.spec, model.weights(), scheme, paired)


def _cleaning(tokens: Vocabulary) -> list[normalizers.Normalizer]:
    """What `predict` does to a text first, where the tokenizer would not do it anyway."""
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


def _standalone(tokens: Vocabulary, length: int) -> Tokenizer:
    """A copy that cleans, truncates and pads by itself."""
    tokenizer = Tokenizer.from_str(tokens.tokenizer.to_str())
    if steps := _cleaning(tokens):
        if tokenizer.normalizer is not None:
            steps.append(tokenizer.normalizer)
        tokenizer.normalizer = normalizers.Sequence(steps)
    pad = tokens.pad or 0
    tokenizer.enable_truncation(length)
    tokenizer.enable_padding(pad_id=pad, pad_token=tokenizer.id_to_token(pad))
    return tokenizer


def write(data: bytes, model: Trained, scheme: Scheme, out: str) -> None:
    """`data` is from `model_bytes`."""
    assert model.vocabulary
    tokenizer = _standalone(model.vocabulary, model.length)
    files = {
        vocabulary.FILE: tokenizer.to_str().encode(),
        LABELS_FILE: storage.json_bytes(scheme.labels),
        MODEL_FILE: data,
    }
    exports.write(out, files | threshold_files(model, scheme), key=MODEL_FILE)
