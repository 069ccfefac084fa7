"""`findings.json`: all that a report needs of the RECORDS and the weights, kept in the RUN."""

import dataclasses
from typing import Any

import numpy as np
import orjson

from tlm_jax.errors import TlmError
from tlm_jax.inference import weaknesses
from tlm_jax.inference.weaknesses import Quote
from tlm_jax.io import escaping, progress
from tlm_jax.linear import baselines
from tlm_jax.records.store import Records, TaskRecords
from tlm_jax.report import attention_heads
from tlm_jax.runs import predictions, run_folder
from tlm_jax.runs.run_folder import Results
from tlm_jax.runtime import hosts
from tlm_jax.scoring import split as scoring
from tlm_jax.scoring.split import Split, Splits
from tlm_jax.tasks.rows import Place
from tlm_jax.training import trained

Findings = dict[str, Any]

_VERSION = 1
_MISTAKES = 12
_MISTAKE_CHARS = 400
_ATTENTION_TOKENS = 20


def _dev_quotes(task: TaskRecords, records: Records, dev: Split) -> Quote:
    """Quotes the rows that count. Older RECORDS do not have their places."""
    table = records.originals(task, "dev")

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


def _on_dev(dev: Split, readings: np.ndarray, quote: Quote) -> Findings:
    """`mistakes` are those that the model was surest of. In a regression, the largest errors."""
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


def _baselines(
    task: TaskRecords, records: Records, splits: Splits, results: Results
) -> dict[str, baselines.Scores]:
    metric = results["metric"]
    if "baseline" in results:
        linear = results["baseline"]
    else:  # the first release left it to the report
        train = scoring.of_records(records, task, "train")
        linear = baselines.linear({"train": train, **splits}, metric, task.fingerprint)
    found = {"majority": baselines.majority(task, splits, metric)}
    return found | ({"tfidf": linear} if linear else {})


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
    splits = scoring.of_run(run, records, task)
    scored = splits[split]
    guess = scheme.guess(predictions.stored_readings(run, split, scheme))
    shown = records.vocabulary.tokenizer.decode(task.splits["dev"][0].tokens)
    dev_readings = predictions.stored_readings(run, "dev", scheme)
    tokens, maps = attention_heads.Inspector(model, weights).maps(shown, _ATTENTION_TOKENS)
    return {
        "format_version": _VERSION,
        "kind": scheme.kind,
        "baselines": _baselines(task, records, splits, results),
        "split": split,
        **scheme.breakdown(scored.truth[scored.counted], guess[scored.counted], scored.names),
        **_on_dev(splits["dev"], dev_readings, _dev_quotes(task, records, splits["dev"])),
        "cut_short": 0.0
        if model.config.get("rows.windows") and not scheme.paired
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
        data = escaping.json(orjson.dumps(findings, option=orjson.OPT_SERIALIZE_NUMPY))
        run_folder.write(run, run_folder.FINDINGS_FILE, data)

    hosts.on_leader(gather_and_write)


def read(run: str) -> Findings:
    remedy = "Run its training command again, which makes it."
    findings = run_folder.read_json(run, run_folder.FINDINGS_FILE, remedy)
    if findings.get("format_version", 0) > _VERSION:
        raise TlmError(f"{run}/{run_folder.FINDINGS_FILE} has a newer format. Upgrade tlm-jax.")
    return findings
