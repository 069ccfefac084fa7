"""Exports any model that can be opened, to a folder that it cannot harm."""

import os
from typing import Any

from tlm_jax import onnx_export
from tlm_jax.config import arguments, checking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError, import_extra
from tlm_jax.huggingface import model_card, writing
from tlm_jax.inference import model_loading
from tlm_jax.io import artifacts, exports, replacing, storage
from tlm_jax.io.progress import log
from tlm_jax.readers import input_paths, model_files

HEADS = ("classifier", "mlm")


def _check_out(source: str, out: str) -> None:
    is_source = model_files.same_folder(out, model_files.locate(source).folder)
    replacing.recover(out)
    if is_source or storage.exists(f"{out}/{artifacts.MANIFEST}"):
        raise TlmError(
            f"{out} holds a model or data that the export would damage. Choose a new folder."
        )


@arguments.checked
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
    source = str(run)
    out = storage.resolve(out)
    if head not in HEADS:
        raise TlmError(f"head must be one of {', '.join(HEADS)}: not {head!r}.")
    _check_out(source, out)
    inputs = input_paths.of_models([source, vocabulary])
    exports.check(out, writing.FILES, writing.unlisted_files, inputs, overwrite)
    model = model_loading.open_with_vocabulary(source, vocabulary, encoder=head == "mlm")
    scheme = None if head == "mlm" else model_loading.only_scheme(model, source)
    writing.write(model, scheme, source, out)


@arguments.checked
def export_onnx(
    run: storage.PathLike,
    out: storage.PathLike,
    *,
    int8: bool = False,
    task: storage.PathLike = "",
    task_options: dict[str, Any] | None = None,
    vocabulary: str = "",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes `model.onnx`, `tokenizer.json` and `labels.json`, and scores the model on dev.

    Args:
        run: a run, one of its checkpoints, or a Hugging Face classifier.
        out: the folder to write.
        int8: round the weights to 8 bits.
        task: the task whose dev is scored. If empty, that in the run's records is.
        task_options: keys of a config's `task` section, such as `text_column`, for `task`.
        vocabulary: the one to use if the model came without one.
        overwrite: replace an earlier export.

    Returns:
        `bytes`, the size of `model.onnx`. If there is a dev split, also `metric`, `examples` and
        the exported model's score `dev`, and with `int8` the score `dev_float32` to compare.
    """
    source = str(run)
    out = storage.resolve(out)
    _check_out(source, out)
    inputs = [*input_paths.of_models([source, vocabulary]), *input_paths.of_tables([str(task)])]
    exports.check(out, onnx_export.FILES, onnx_export.unlisted_files, inputs, overwrite)
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports to its maker
    for module in ("onnx", "onnxruntime"):
        import_extra(module, "onnx", "Exporting to ONNX")
    from tlm_jax.inference import onnx_scoring
    from tlm_jax.onnx_export import folder

    keys = {f"task.{key}": value for key, value in (task_options or {}).items()}
    options = checking.with_values(Settings(), keys).task
    model = model_loading.open_with_vocabulary(source, vocabulary)
    scheme = model_loading.only_scheme(model, source)
    scorer: onnx_scoring.Scorer | None
    if task:
        scorer = onnx_scoring.from_task(model, source, vocabulary, str(task), options)
    else:
        scorer = onnx_scoring.from_records(model)
    data = folder.model_bytes(model, scheme, int8=int8)
    facts: dict[str, Any] = {"bytes": len(data)}
    if scorer:
        facts["metric"], facts["examples"], facts["dev"] = scorer(data)
        if int8:
            facts["dev_float32"] = scorer(folder.model_bytes(model, scheme, int8=False)).value
    elif int8:
        log.warning("%s has no dev split at hand. To see what int8 costs, give --task.", source)
    for caveat in model_card.caveats(model):
        log.warning(caveat)
    folder.write(data, model, scheme, out)
    return facts


def onnx_summary(facts: dict[str, Any]) -> str:
    """Tells the size and the score of what `export_onnx` wrote, from what it returned."""
    text = f"It takes {facts['bytes'] / 1e6:.1f} MB."
    if "dev" in facts:
        text += (
            f" Its {facts['metric']} on dev is {facts['dev']:.2f} ({facts['examples']:,} examples)."
        )
    if "dev_float32" in facts:
        change = facts["dev"] - facts["dev_float32"]
        text += f" In float32 it is {facts['dev_float32']:.2f}, so int8 moves it by {change:+.2f}."
    return text
