"""Exports any model that can be opened, to a folder that it cannot harm."""

from tlm_jax.errors import TlmError
from tlm_jax.huggingface import writing
from tlm_jax.inference import model_loading
from tlm_jax.io import artifacts, storage
from tlm_jax.readers import model_files

HEADS = ("classifier", "mlm")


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
    is_source = model_files.same_folder(out, model_files.locate(source).folder)
    if is_source or storage.exists(f"{out}/{artifacts.MANIFEST}"):
        raise TlmError(
            f"{out} holds a model or data that the export would damage. Choose a new folder."
        )
    if (taken := set(storage.names(out)) & set(writing.FILES)) and not overwrite:
        raise TlmError(f"{out} already has {min(taken)}. Pass --overwrite to replace it.")
    model = model_loading.open_with_vocabulary(source, vocabulary, encoder=head == "mlm")
    scheme = None if head == "mlm" else model_loading.only_scheme(model, source)
    writing.write(model, scheme, source, out)
