"""`findings.json`: all that a report needs of the RECORDS and the weights, kept in the RUN."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from tlm_jax.errors import TlmError
from tlm_jax.jobs.report import attention_heads
from tlm_jax.model import loading
from tlm_jax.model.model import Model
from tlm_jax.model.runs import memory, predictions
from tlm_jax.model.runs.run import FINDINGS_FILE, Results, Run
from tlm_jax.model.scoring import weaknesses
from tlm_jax.model.scoring.results import plain_scores
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.scoring.weaknesses import Quote
from tlm_jax.network.network import Weights
from tlm_jax.network.runtime import hosts
from tlm_jax.read.tasks.rows import Place
from tlm_jax.records.store import Records
from tlm_jax.store import escaping, migrations, progress

Findings = dict[str, Any]

BASELINE_NAMES = {"majority": "majority class", "tfidf": "TF-IDF, linear model"}

_MISTAKES = 12
_MISTAKE_CHARS = 400
_ATTENTION_TOKENS = 20


def _dev_quotes(task: TaskData) -> Quote:
    """Quotes the rows that count. Older RECORDS do not have their places."""
    dev = task.splits["dev"]
    table = task.originals("dev")

    def quote(number: int) -> dict[str, Any]:
        number = dev.counted[number]
        text = dev.texts[number]
        sides = [text] if isinstance(text, str) else text
        found = {
            "text": " ‖ ".join(progress.excerpt(s, _MISTAKE_CHARS // len(sides)) for s in sides)
        }
        if table is not None:
            found["place"] = str(
                Place(table["file"][number].as_py(), table["line"][number].as_py())
            )
        return found

    return quote


def _on_dev(task: TaskData, readings: np.ndarray) -> Findings:
    """`mistakes` are those that the model was surest of. In a regression, the largest errors."""
    dev = task.splits["dev"]
    quote = _dev_quotes(task)
    scheme = dev.scheme
    truth = dev.truth[dev.counted]
    readings = readings[dev.counted]
    guess = scheme.guess(readings)
    sizes = scheme.mistake_sizes(truth, readings)
    mistakes = [
        {
            **quote(row),
            "label": scheme.spell(truth[row], dev.names),
            "predicted": scheme.spell(guess[row], dev.names),
            "weight": float(sizes[row]),
        }
        for row in np.argsort(-sizes, kind="stable")[:_MISTAKES].tolist()
        if sizes[row]
    ]
    return weaknesses.of(scheme, truth, readings, dev.names, quote) | {"mistakes": mistakes}


def _baselines(task: TaskData, counts: Sequence[int], results: Results) -> dict[str, Results]:
    guess = task.scheme.constant_guess(counts, len(task.splits["train"]))

    def guesses(split: str) -> np.ndarray:
        return np.array([guess] * len(task.splits[split]))

    found = {"majority": plain_scores(task.splits, guesses, task.metric)}
    return found | ({"tfidf": results["baseline"]} if results.get("baseline") else {})


def _gather(run: Run, model: Model, weights: Weights, records: Records) -> Findings:
    matching = [task for task in records.tasks if task.fingerprint == model.origin.fingerprint]
    if not matching:
        raise TlmError(f"The records {records.path} do not hold the task of the run {run.path}.")
    stored = matching[0]
    results = model.results
    scheme = stored.scheme.with_thresholds(results.get("thresholds", ()))
    task = memory.task_of(
        run, records, dataclasses.replace(stored, scheme=scheme), model.origin.metric
    )
    split = "dev" if results["test"] is None else "test"
    scored = task.splits[split]
    guess = scheme.guess(predictions.stored_readings(run, split, scheme))
    shown = records.vocabulary.tokenizer.decode(stored.splits["dev"][0].tokens)
    tokens, maps = attention_heads.Inspector(model, weights).maps(shown, _ATTENTION_TOKENS)
    is_long = stored.splits["train"].lengths > model.network.length
    return {
        "format_version": migrations.version_of(FINDINGS_FILE),
        "kind": scheme.kind,
        "baselines": _baselines(task, stored.counts, results),
        "split": split,
        **scheme.breakdown(scored.truth[scored.counted], guess[scored.counted], scored.names),
        **_on_dev(task, predictions.stored_readings(run, "dev", scheme)),
        "cut_short": 0.0 if model.network.windows and not scheme.paired else float(is_long.mean()),
        "external": records.counts["external"],
        "selections": records.counts["selections"],
        "attention": {"tokens": tokens, "percent": np.rint(100 * maps).astype(int).tolist()},
    }


def write(run: Run, records: Records) -> None:
    """Writes those of a finished run of one task. All hosts must call it, to share a restore."""
    model = hosts.on_all(lambda: loading.open_network(run.path))
    weights = model.network.weights()

    def gather_and_write() -> None:
        findings = _gather(run, model, weights, records)
        data = escaping.json(orjson.dumps(findings, option=orjson.OPT_SERIALIZE_NUMPY))
        run.write(FINDINGS_FILE, data)

    hosts.on_leader(gather_and_write)


def read(run: Run) -> Findings:
    findings = run.read_json(FINDINGS_FILE, "Run its training command again, which makes it.")
    return migrations.of_file(f"{run.path}/{FINDINGS_FILE}", {"format_version": 1} | findings)
