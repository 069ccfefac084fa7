"""`findings.json`: all that a report needs of the RECORDS and the weights, kept in the RUN."""

import dataclasses
from typing import Any

import numpy as np
import orjson

from tlm_jax.errors import TlmError
from tlm_jax.io import progress
from tlm_jax.linear import baselines
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.report import attention_heads
from tlm_jax.runs import predictions, run_folder
from tlm_jax.runs.answers import Answers
from tlm_jax.runs.run_folder import Results
from tlm_jax.runtime import hosts
from tlm_jax.training import trained

Findings = dict[str, Any]

_VERSION = 1
_MISTAKES = 12
_MISTAKE_CHARS = 400
_ATTENTION_TOKENS = 20


def _mistakes(task: TaskRecords, texts: list[str], readings: np.ndarray) -> list[dict[str, Any]]:
    """Those on dev that the model was surest of. In a regression, the largest errors."""
    scheme = task.scheme
    answers = Answers(task, "dev")
    guess = scheme.guess(readings)
    sizes = scheme.mistake_sizes(answers.truth, readings)
    return [
        {
            "text": progress.excerpt(texts[row], _MISTAKE_CHARS),
            "label": scheme.spell(answers.truth[row], answers.names),
            "predicted": scheme.spell(guess[row], answers.names),
            "weight": float(sizes[row]),
        }
        for row in np.argsort(-sizes, kind="stable")[:_MISTAKES].tolist()
        if sizes[row]
    ]


def _baselines(
    task: TaskRecords, records: Records, results: Results
) -> dict[str, baselines.Scores]:
    metric = results["metric"]
    if "baseline" in results:
        linear = results["baseline"]
    else:  # the first release left it to the report
        linear = baselines.linear(task, records.vocabulary, metric)
    return {"majority": baselines.majority(task, metric)} | ({"tfidf": linear} if linear else {})


def _gather(run: str, model: trained.Trained, weights: Any, records: Records) -> Findings:
    matching = [task for task in records.tasks if task.fingerprint == model.origin.fingerprint]
    if not matching:
        raise TlmError(f"The records {records.path} do not hold the task of the run {run}.")
    task = matching[0]
    results = model.results
    task = dataclasses.replace(
        task, scheme=task.scheme.with_thresholds(results.get("thresholds", ()))
    )
    scheme = task.scheme
    split = "dev" if results["test"] is None else "test"
    texts = baselines.texts_of(task.splits["dev"], records.vocabulary)
    guess = scheme.guess(predictions.stored_readings(run, split, scheme))
    answers = Answers(task, split)
    tokens, maps = attention_heads.Inspector(model, weights).maps(texts[0], _ATTENTION_TOKENS)
    return {
        "format_version": _VERSION,
        "kind": scheme.kind,
        "baselines": _baselines(task, records, results),
        "split": split,
        **scheme.breakdown(answers.truth, guess, answers.names),
        "mistakes": _mistakes(task, texts, predictions.stored_readings(run, "dev", scheme)),
        "cut_short": 0.0
        if model.config.get("rows.windows")
        else float(np.mean(task.splits["train"].lengths > model.length)),
        "external": records.counts["external"],
        "selections": records.counts["selections"],
        "attention": {"tokens": tokens, "percent": np.rint(100 * maps).astype(int).tolist()},
    }


def write(run: str, records: Records) -> None:
    """For a finished run of one task. Every host must call it, as all take part in a restore."""
    model = hosts.on_all(lambda: trained.open_run(run))
    weights = model.weights()

    def gather_and_write() -> None:
        findings = _gather(run, model, weights, records)
        data = orjson.dumps(findings, option=orjson.OPT_SERIALIZE_NUMPY)
        run_folder.write(run, run_folder.FINDINGS_FILE, data)

    hosts.on_leader(gather_and_write)


def read(run: str) -> Findings:
    remedy = "Run its training command again, which makes it."
    findings = run_folder.read_json(run, run_folder.FINDINGS_FILE, remedy)
    if findings.get("format_version", 0) > _VERSION:
        raise TlmError(f"{run}/{run_folder.FINDINGS_FILE} has a newer format. Upgrade tlm-jax.")
    return findings
