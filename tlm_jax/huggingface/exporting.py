"""Writes a model as a folder that stock transformers loads."""

import safetensors.numpy

from tlm_jax.errors import TlmError
from tlm_jax.huggingface import hf_config, weight_names
from tlm_jax.inference import model_loading
from tlm_jax.io import artifacts, escaping, storage
from tlm_jax.model.network import Weights, head_name
from tlm_jax.pipeline import resolving
from tlm_jax.readers import model_files
from tlm_jax.records import vocabulary
from tlm_jax.tasks.labels import Scheme
from tlm_jax.training.trained import Trained

HEADS = ("classifier", "mlm")
_FILES = ("config.json", "model.safetensors", "tokenizer_config.json", vocabulary.FILE, "README.md")
_LABELS_ON_CARD = 100


def _card(model: Trained, scheme: Scheme | None) -> str:
    spec, results = model.spec, model.results
    task = escaping.markdown(results.get("task", "Text"))
    pipeline = "text-classification" if scheme else "fill-mask"
    lines = [
        *(
            "---",
            "library_name: transformers",
            f"pipeline_tag: {pipeline}",
            "tags: [tlm-jax]",
            "---",
        ),
        "",
        f"# {task} classifier" if scheme else "# Text encoder",
        "",
        f"A {'BERT' if spec.is_bert else 'ModernBERT'} of {spec.layers} layers and width "
        f"{spec.width}, exported by tlm-jax, an implementation of task-driven language modelling "
        f"(Yao et al., 2022). It reads the first {model.length} tokens of a "
        f"{'pair of texts' if scheme and scheme.paired else 'text'}.",
        "",
        "```python",
        "from transformers import pipeline",
        "",
        f'model = pipeline("{pipeline}", "PATH"{", truncation=True" * bool(scheme)})',
        "```",
    ]
    if scheme and scheme.labels:
        lines += [
            "",
            "## Labels",
            "",
            *(f"- {escaping.markdown(n)}" for n in scheme.labels[:_LABELS_ON_CARD]),
        ]
    if scheme and results:
        lines += [
            "",
            "## Scores",
            "",
            f"| split | examples | {results['metric']} |",
            "| --- | --- | --- |",
        ]
        lines += [
            f"| {split} | {results['examples'][split]:,} | {results[split]:.2f} |"
            for split in ("dev", "test")
            if results[split] is not None
        ]
        lines += [
            "",
            f"The run took {results['flops']:.2e} FLOPs, not counting any model it started from.",
        ]
    return "\n".join(lines) + "\n"


def _weights(model: Trained, scheme: Scheme | None, source: str) -> Weights:
    weights = model.weights()
    if scheme is None:
        if "mlm" not in weights:
            raise TlmError(
                f"{source} has no MLM head: only a checkpoint of the joint stage has one."
            )
        return {"encoder": weights["encoder"], "mlm": weights["mlm"]}
    head = resolving.head_in_units(weights["heads"][head_name(0)], scheme, Scheme(scheme.kind))
    return {"encoder": weights["encoder"], "heads": {head_name(0): head}}


def export_hf(
    run: storage.PathLike,
    out: storage.PathLike,
    *,
    head: str = "classifier",
    vocabulary: str = "",
    overwrite: bool = False,
) -> None:
    """Writes safetensors, the config, the tokenizer and a model card.

    Args:
        run: a run, one of its checkpoints, or a Hugging Face model.
        out: the folder to write.
        head: `classifier` for the best fine-tuned model, or `mlm` for the joint stage's encoder.
        vocabulary: the one to use if the model came without one.
        overwrite: replace an earlier export.
    """
    source, out = str(run), storage.resolve(out)
    if head not in HEADS:
        raise TlmError(f"head must be one of {', '.join(HEADS)}: not {head!r}.")
    is_source = model_files.same_folder(out, model_files.locate(source).folder)
    if is_source or storage.exists(f"{out}/{artifacts.MANIFEST}"):
        raise TlmError(
            f"{out} holds a model or data that the export would damage. Choose a new folder."
        )
    if (taken := set(storage.names(out)) & set(_FILES)) and not overwrite:
        raise TlmError(f"{out} already has {min(taken)}. Pass --overwrite to replace it.")
    model = model_loading.open_with_vocabulary(
        source, "joint" if head == "mlm" else "finetune", vocabulary
    )
    scheme = None if head == "mlm" else model_loading.only_scheme(model, source)
    if scheme and model.spec.is_bert and model.spec.head_activation != "tanh":
        raise TlmError(
            f"{source} has a GELU head, and that of stock BERT has tanh. Export it with "
            "--head mlm, or fine-tune it, which gives it a new head."
        )
    tensors = weight_names.to_transformers(model.spec, _weights(model, scheme, source))
    tokens = model.vocabulary
    assert tokens
    roles = {
        "pad": tokens.pad,
        "unk": tokens.unknown,
        "cls": tokens.cls,
        "sep": tokens.sep,
        "mask": tokens.mask,
    }
    tokenizer_config = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # takes tokenizer.json as it is
        "model_max_length": model.length,
        "model_input_names": [
            "input_ids",
            *["token_type_ids"] * model.spec.is_bert,
            "attention_mask",
        ],
        **{
            f"{role}_token": f"[{role.upper()}]"
            for role, number in roles.items()
            if number is not None
        },
    }
    storage.remove(f"{out}/config.json")  # and written last, so that half an export never loads
    storage.write_bytes(
        f"{out}/model.safetensors", safetensors.numpy.save(tensors, {"format": "pt"})
    )
    tokens.save(out)
    storage.write_json(f"{out}/tokenizer_config.json", tokenizer_config)
    storage.write_bytes(f"{out}/README.md", _card(model, scheme).encode())
    storage.write_json(f"{out}/config.json", hf_config.write(model.spec, tokens, scheme))
