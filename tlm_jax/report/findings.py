"""`findings.json`: all that a report needs of the RECORDS and the weights, kept in the RUN."""

import dataclasses
from typing import Any

import numpy as np
import orjson

from tlm_jax.errors import TlmError
from tlm_jax.inference import weaknesses
from tlm_jax.inference.weaknesses import Quote
from tlm_jax.io import progress
from tlm_jax.linear import baselines
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.report import attention_heads
from tlm_jax.runs import predictions, run_folder
from tlm_jax.runs.answers import Answers
from tlm_jax.runs.run_folder import Results
from tlm_jax.runtime import hosts
from tlm_jax.tasks.rows import Place
from tlm_jax.training import trained

Findings = dict[str, Any]

_VERSION = 1
_MISTAKES = 12
_MISTAKE_CHARS = 400
_ATTENTION_TOKENS = 20


def _dev_quotes(task: TaskRecords, records: Records, decoded: list[str]) -> Quote:
    """Older RECORDS have only the text as the model read it."""
    table = records.originals(task, "dev")

    def quote(number: int) -> dict[str, Any]:
        if table is None:
            return {"text": progress.excerpt(decoded[number], _MISTAKE_CHARS)}
        (row,) = table.slice(number, 1).to_pylist()
        texts = [row[key] for key in ("text", "text_pair") if key in row]
        text = " ‖ ".join(progress.excerpt(text, _MISTAKE_CHARS // len(texts)) for text in texts)
        return {"text": text, "place": str(Place(row["file"], row["line"]))}

    return quote


def _on_dev(task: TaskRecords, readings: np.ndarray, quote: Quote) -> Findings:
    """`mistakes` are those that the model was surest of. In a regression, the largest errors."""
    scheme = task.scheme
    answers = Answers(task, "dev")
    guess = scheme.guess(readings)
    sizes = scheme.mistake_sizes(answers.truth, readings)
    mistakes = [
        {
            **quote(row),
            "label": scheme.spell(answers.truth[row], answers.names),
            "predicted": scheme.spell(guess[row], answers.names),
            "weight": float(sizes[row]),
        }
        for row in np.argsort(-sizes, kind="stable")[:_MISTAKES].tolist()
        if sizes[row]
    ]
    found = weaknesses.of(scheme, answers.truth, readings, answers.names, quote)
    return found | {"mistakes": mistakes}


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
    dev_readings = predictions.stored_readings(run, "dev", scheme)
    tokens, maps = attention_heads.Inspector(model, weights).maps(texts[0], _ATTENTION_TOKENS)
    return {
        "format_version": _VERSION,
        "kind": scheme.kind,
        "baselines": _baselines(task, records, results),
        "split": split,
        **scheme.breakdown(answers.truth, guess, answers.names),
        **_on_dev(task, dev_readings, _dev_quotes(task, records, texts)),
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
