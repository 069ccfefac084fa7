"""`findings.json`: all that a report needs of the RECORDS and the weights, kept in the RUN."""

from typing import Any

import numpy as np
import orjson

from tlm_jax.errors import TlmError
from tlm_jax.io import progress, storage
from tlm_jax.kinds import metrics
from tlm_jax.linear import baselines
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.report import attention_heads
from tlm_jax.runtime import hosts
from tlm_jax.tasks.labels import Scheme
from tlm_jax.training import trained
from tlm_jax.training.evaluation import Answers

Findings = dict[str, Any]

_VERSION = 1
_MISTAKES, _MISTAKE_CHARS = 12, 400
_ATTENTION_TOKENS = 20


def _predicted(run: str, split: str, scheme: Scheme) -> np.ndarray:
    """[N, C] probabilities, or [N, 1] values."""
    lines = storage.read_bytes(f"{run}/{trained.predictions_file(split)}").splitlines()
    rows = map(orjson.loads, lines)
    if scheme.kind == "regression":
        return np.array([[scheme.mean if r["label"] is None else r["label"]] for r in rows])
    return np.array([[r["probabilities"].get(name, 0.0) for name in scheme.labels] for r in rows])


def _guesses(kind: str, predicted: np.ndarray) -> np.ndarray:
    return metrics.decisions(kind, predicted - 0.5 * (kind == "multilabel"))


def _mistakes(task: TaskRecords, texts: list[str], predicted: np.ndarray) -> list[dict[str, Any]]:
    """Those on dev that the model was surest of. In a regression, the largest errors."""
    kind, names = task.scheme.kind, np.array([*task.scheme.labels, *task.unseen])
    truth, guess = Answers(task, "dev").truth, _guesses(kind, predicted)
    if kind == "regression":
        weight = abs(truth - guess)
    elif kind == "multilabel":
        errors = abs(truth[:, : task.scheme.outputs] - predicted).max(-1)
        weight = errors * (errors > 0.5)
    else:
        weight = predicted.max(-1) * (truth != guess)

    def spelt(label: Any) -> str:
        if kind == "regression":
            return f"{label:.4g}"
        return ", ".join(names[np.flatnonzero(label)]) if kind == "multilabel" else names[label]

    return [
        {
            "text": progress.excerpt(texts[row], _MISTAKE_CHARS),
            "label": spelt(truth[row]),
            "predicted": spelt(guess[row]),
            "weight": float(weight[row]),
        }
        for row in np.argsort(-weight, kind="stable")[:_MISTAKES].tolist()
        if weight[row]
    ]


def _gather(run: str, model: trained.Trained, weights: Any, records: Records) -> Findings:
    matching = [task for task in records.tasks if task.fingerprint == model.origin.fingerprint]
    if not matching:
        raise TlmError(f"The records {records.path} do not hold the task of the run {run}.")
    task, results = matching[0], model.results
    kind, split = task.scheme.kind, "dev" if results["test"] is None else "test"
    texts = baselines.texts_of(task.splits["dev"], records.vocabulary)
    guess = _guesses(kind, _predicted(run, split, task.scheme))
    names = *task.scheme.labels, *task.unseen
    tokens, maps = attention_heads.Inspector(model, weights).maps(texts[0], _ATTENTION_TOKENS)
    return {
        "format_version": _VERSION,
        "kind": kind,
        "baselines": baselines.score(task, records.vocabulary, results["metric"]),
        "split": split,
        **metrics.breakdown(kind, Answers(task, split).truth, guess, names),
        "mistakes": _mistakes(task, texts, _predicted(run, "dev", task.scheme)),
        "cut_short": float(np.mean(task.splits["train"].lengths > model.length)),
        "external": records.counts["external"],
        "selections": records.counts["selections"],
        "attention": {"tokens": tokens, "percent": np.rint(100 * maps).astype(int).tolist()},
    }


def exist(run: str) -> bool:
    return storage.exists(f"{run}/{trained.FINDINGS_FILE}")


def write(run: str, records: Records) -> None:
    """For a finished run of one task. Every host must call it, as all take part in a restore."""
    model = hosts.on_all(lambda: trained.open_trained(run, "finetune"))
    weights, path = model.weights(), f"{run}/{trained.FINDINGS_FILE}"

    def gather_and_write() -> None:
        findings = _gather(run, model, weights, records)
        storage.write_bytes(path, orjson.dumps(findings, option=orjson.OPT_SERIALIZE_NUMPY))

    hosts.on_leader(gather_and_write)


def read(run: str) -> Findings:
    if not exist(run):
        raise TlmError(
            f"{run} has no {trained.FINDINGS_FILE}. Run its training command again, which makes it."
        )
    findings = storage.read_json(f"{run}/{trained.FINDINGS_FILE}")
    if findings["format_version"] > _VERSION:
        raise TlmError(f"{run}/{trained.FINDINGS_FILE} has a newer format. Upgrade tlm-jax.")
    return findings
