"""Exports the model that was scored, to a folder that it cannot harm."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tlm_jax.config import arguments, checking
from tlm_jax.config.schema import Settings, TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.model import loading, onnx
from tlm_jax.model.huggingface import token_pipeline, writing
from tlm_jax.model.member import NETWORK
from tlm_jax.model.model import Model
from tlm_jax.model.runs import held_out, memory
from tlm_jax.model.scoring import evaluating
from tlm_jax.model.scoring.split import Split
from tlm_jax.read import input_paths, model_files
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.store import artifacts, exports, replacing, storage
from tlm_jax.store.progress import log

HEADS = ("classifier", "mlm")

_TOLERANCE = 1e-4  # of a probability, or in standard deviations of a regression's value
_TOLERANCE_OF_SPANS = 1e-3  # a confidence adds up the rounding of a whole text
_TIES = 0.001  # of the texts
_MOST_CHECKED = 2000  # rows
_PROBES = ("A short text.", "And one that is longer than any row of the network. " * 200)


def _check_out(source: str, out: str) -> None:
    is_source = model_files.same_folder(out, model_files.locate(source).folder)
    replacing.recover(out)
    if is_source or storage.exists(f"{out}/{artifacts.MANIFEST}"):
        raise TlmError(
            f"{out} holds a model or data that the export would damage. Choose a new folder."
        )


def _open(source: str, vocabulary: str, member: str) -> Model:
    """Opens the whole model, or the one member that is asked for."""
    if member not in ("", NETWORK):
        raise TlmError(f"member must be {NETWORK}, or be left out: not {member!r}.")
    if member or onnx.is_folder(source):
        return loading.open_network(source, vocabulary)
    return loading.open_whole(source, vocabulary)


@arguments.checked
def export_hf(
    run: storage.PathLike,
    out: storage.PathLike,
    *,
    head: str = "classifier",
    member: str = "",
    vocabulary: str = "",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes safetensors, the config, the tokenizer and a model card.

    Args:
        run: a run, one of its checkpoints, or a Hugging Face model.
        out: the folder to write.
        head: `classifier` for the best fine-tuned model, or `mlm` for the joint stage's encoder.
        member: `network` for the network alone, of a run that kept more.
        vocabulary: the one to use if the model came without one.
        overwrite: replace an earlier export.

    Returns:
        The exported classifier's `metric`, `dev` and `test`, as far as they are known. Those of a
        tagger are what transformers' pipeline gives with the `aggregation_strategy` beside them.
    """
    source = str(run)
    out = storage.resolve(out)
    if head not in HEADS:
        raise TlmError(f"head must be one of {', '.join(HEADS)}: not {head!r}.")
    _check_out(source, out)
    inputs = input_paths.of_models([source, vocabulary])
    exports.check(out, writing.FILES, writing.unlisted_files, inputs, overwrite)
    if head == "mlm":
        writing.write(loading.open_network(source, vocabulary, encoder=True), None, out)
        return {}
    model = _open(source, vocabulary, member)
    if model.mix.weights.keys() != {NETWORK}:
        _ = model.network  # a run that has none says so
        raise TlmError(
            f"{source} kept its {model.results['choice']}, and transformers can hold only a "
            "network. export-onnx writes the whole model. For the network alone, whose score is "
            "its own, pass --member network."
        )
    if model.marks_spans:
        scores = _scores_in_pipeline(model)
        writing.write(model, model.scheme, out, scores)
        return scores
    writing.write(model, model.scheme, out)
    return _scores_of_first_rows(model)


def _scores_in_pipeline(model: Model) -> dict[str, Any]:
    """Returns the scores of each `aggregation_strategy`, and at the top those of dev's choice."""
    metric = _metric(model)
    each: dict[str, dict[str, float]] = {name: {} for name in token_pipeline.STRATEGIES}
    for split in ("dev", "test") if model.run else ():
        assert model.run
        rows = held_out.labelled(model.run, split, model.scheme)
        if rows and rows.can_judge:
            for name, guess in token_pipeline.guesses(model, rows).items():
                each[name][split] = rows.scores(guess)[metric]
    best = max(each, key=lambda name: each[name].get("dev", 0))
    return {"metric": metric, **each[best], "aggregation_strategy": best, "strategies": each}


def _scores_of_first_rows(model: Model) -> dict[str, Any]:
    """transformers reads no windows, so the run's scores hold only if no text needed them."""
    network = model.network
    if model.paired or not (network.windows and model.run):
        return model.scores
    rows = _own_rows(model)
    if rows is None:
        return {}
    test = held_out.texts(model.run, "test")
    lengths = map(len, model.chunk([*rows.texts, *test]).tokens)
    if test and max(lengths) <= network.length:
        return model.scores
    network.windows = False
    return {"metric": _metric(model), _unseen_split(model): _score(model, rows)}


def _unseen_split(model: Model) -> str:
    """Returns the split that an export is scored on. A cross-validated model has learnt dev."""
    return "test" if "folds" in model.results else "dev"


def _own_rows(model: Model) -> Split | None:
    """Returns that split as the model's run was scored on it, if it is at hand."""
    run = model.run
    if run is None:
        return None
    try:
        rows = held_out.labelled(run, _unseen_split(model), model.scheme)
        if rows or "folds" in model.results:
            return rows if rows and rows.can_judge else None
        if (records := memory.own_records(run)) is None:
            return None
        task = next(task for task in records.tasks if task.fingerprint == model.origin.fingerprint)
        return memory.task_of(run, records, task, model.origin.metric).splits["dev"]
    except TlmError as error:  # a run alone is enough to export
        log.warning("The export is not scored, as the run's rows cannot be read. %s", error)
        return None


def _difference_of_spans(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Returns the largest between confidences. Rounding may break a tie between two sequences."""
    pairs = [(a.spans, b.spans) for a, b in zip(ours, theirs, strict=True)]
    same = [(a, b) for a, b in pairs if [s[:3] for s in a] == [s[:3] for s in b]]
    if len(pairs) - len(same) > 1 + _TIES * len(pairs):
        return 1.0
    spans = (pair for a, b in same for pair in zip(a, b, strict=True))
    return max((abs(a.confidence - b.confidence) for a, b in spans), default=0.0)


def _check_same(model: Model, exported: Model, rows: Split | None) -> float:
    """Returns the largest difference between the two, and refuses an export that differs."""
    probes: Sequence[TextOrPair] = [_PROBES, _PROBES[::-1]] if model.paired else _PROBES
    texts = [*probes, *(rows.take(rows.even_rows(_MOST_CHECKED)).texts if rows else ())]
    wanted = model.all_readings(texts)
    found = exported.all_readings(texts)
    tolerance = _TOLERANCE_OF_SPANS if model.marks_spans else _TOLERANCE
    if model.marks_spans:
        largest = _difference_of_spans(wanted, found)
    else:
        differences = abs(found - wanted) - np.spacing(np.float32(abs(wanted)))
        largest = max(0.0, float(differences.max())) / model.scheme.deviation
    if largest > tolerance:
        raise TlmError(
            f"The export's answers differ from those of predict by {largest:.1e}, where "
            f"{tolerance:g} is allowed, so it is not written. That is a fault of tlm-jax or of "
            "onnxruntime: please report it."
        )
    return largest


def _metric(model: Model) -> str:
    return model.origin.metric or model.scheme.metrics[0]


def _score(model: Model, rows: Split) -> float:
    guess = model.scheme.guess(model.all_readings(rows.texts))
    return rows.scores(guess)[_metric(model)]


def _rows_to_score(model: Model, task: str, options: TaskOptions) -> Split | None:
    if not task:
        return _own_rows(model)
    return evaluating.split_of(model, task, _unseen_split(model), options)[1]


@arguments.checked
def export_onnx(
    run: storage.PathLike,
    out: storage.PathLike,
    *,
    int8: bool = False,
    member: str = "",
    task: storage.PathLike = "",
    task_options: dict[str, Any] | None = None,
    vocabulary: str = "",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes the whole model as `model.onnx`, once it is seen to answer as `predict` does.

    Args:
        run: a run, one of its checkpoints, or a Hugging Face classifier.
        out: the folder to write.
        int8: round the weights to 8 bits.
        member: `network` for the network alone, of a run that kept more.
        task: the task whose dev is scored. If empty, the run's own is.
        task_options: keys of a config's `task` section, such as `text_column`, for `task`.
        vocabulary: the one to use if the model came without one.
        overwrite: replace an earlier export.

    Returns:
        `bytes`, the size of `model.onnx`, and `difference`, the largest between `predict` and the
        graph in float32. If there is a dev split, also `metric`, `examples` and the exported
        model's score `dev`, and with `int8` the score `dev_float32` to compare. A model that was
        cross-validated has `test` and `test_float32` in their place.
    """
    source = str(run)
    out = storage.resolve(out)
    _check_out(source, out)
    inputs = [*input_paths.of_models([source, vocabulary]), *input_paths.of_tables([str(task)])]
    exports.check(out, onnx.FILES, onnx.unlisted_files, inputs, overwrite)
    onnx.need("onnx", "onnxruntime")
    from tlm_jax.model.onnx import folder
    from tlm_jax.model.onnx.exported import Exported

    keys = {f"task.{key}": value for key, value in (task_options or {}).items()}
    model = _open(source, vocabulary, member)
    files = folder.files_of(model, model.scores, int8=False)
    split = _unseen_split(model)
    rows = _rows_to_score(model, str(task), checking.giving(Settings(), keys).task)
    exported = Exported(out, files)
    model.limit = exported.limit  # a run of format 4 or lower has none, and a graph must
    facts: dict[str, Any] = {"difference": _check_same(model, exported, rows)}
    if rows:
        facts["metric"] = _metric(model)
        facts["examples"] = len(rows.counted)
        facts[split] = _score(exported, rows)
    if int8:
        files = folder.files_of(model, {}, int8=True)  # the run's scores are not this model's
        if rows:
            facts[f"{split}_float32"] = facts[split]
            facts[split] = _score(Exported(out, files), rows)
            scores = {key: facts[key] for key in ("metric", split)}
            files = folder.files_of(model, scores, int8=True)
        else:
            log.warning(f"{source} has no {split} at hand. To see what int8 costs, give --task.")
    exports.write(out, files, key=onnx.MODEL_FILE)
    return facts | {"bytes": len(files[onnx.MODEL_FILE])}


def hf_summary(scores: dict[str, Any]) -> str:
    """Tells the score of what `export_hf` wrote, from what it returned."""

    def listed(its: dict[str, Any]) -> str:
        known = [split for split in ("dev", "test") if its.get(split) is not None]
        return " and ".join(f"{its[split]:.2f} on {split}" for split in known)

    if not listed(scores):
        return ""
    if "strategies" not in scores:
        return f" Its {scores['metric']} is {listed(scores)}."
    best = scores["aggregation_strategy"]
    others = (
        f' With "{name}" it is {listed(its)}.'
        for name, its in scores["strategies"].items()
        if name != best
    )
    said = f' In a pipeline with aggregation_strategy="{best}", its {scores["metric"]} is'
    return f"{said} {listed(scores)}.{''.join(others)}"


def onnx_summary(facts: dict[str, Any]) -> str:
    """Tells the size and the score of what `export_onnx` wrote, from what it returned."""
    text = (
        f"It takes {facts['bytes'] / 1e6:.1f} MB. In float32 its answers are within "
        f"{facts['difference']:.0e} of those of predict."
    )
    for split in facts.keys() & {"dev", "test"}:
        score = facts[split]
        text += (
            f" Its {facts['metric']} on {split} is {score:.2f} ({facts['examples']:,} examples)."
        )
        if (exact := facts.get(f"{split}_float32")) is not None:
            text += f" In float32 it is {exact:.2f}, so int8 moves it by {score - exact:+.2f}."
    return text
