"""`findings.json`: all that a report needs of the data and the weights, kept in the RUN."""

import collections
from typing import Any

import numpy as np
import orjson

from tlm_jax.jobs.report import attention_heads
from tlm_jax.jobs.task_runs import TaskRuns
from tlm_jax.model import loading
from tlm_jax.model.linear import learning_curve
from tlm_jax.model.linear.features import characters_in
from tlm_jax.model.model import Model
from tlm_jax.model.runs import predictions
from tlm_jax.model.runs.run import FINDINGS_FILE, Results, Run
from tlm_jax.model.scoring import span_mistakes, weaknesses
from tlm_jax.model.scoring.results import plain_scores
from tlm_jax.model.scoring.split import TaskData
from tlm_jax.model.scoring.weaknesses import Quote
from tlm_jax.network.network import Weights
from tlm_jax.network.runtime import hosts
from tlm_jax.read.tasks.rows import Place
from tlm_jax.records.store import Records
from tlm_jax.store import escaping, migrations, progress

Findings = dict[str, Any]

BASELINE_NAMES = {"majority": "majority class", "tfidf": "TF-IDF, linear model", "crf": "CRF"}

_MISTAKES = 24  # a report shows those that are not among the confused pairs
_EXPLAINED_WORDS = 3
_CURVE_SECONDS = 4.0
_CURVE_SHARE = 0.015  # of the minutes, at most
_MISTAKE_CHARS = 400
_ATTENTION_TOKENS = 20


def _place(table: Any, row: int) -> str:
    return str(Place(table["file"][row].as_py(), table["line"][row].as_py()))


def _dev_quotes(task: TaskData) -> Quote:
    """Quotes the rows that count. Older RECORDS do not have their places."""
    dev = task.splits["dev"]
    table = task.originals("dev")

    def quote(number: int) -> dict[str, Any]:
        number = dev.counted[number]
        text = dev.texts[number]
        sides = [text] if isinstance(text, str) else text
        found: dict[str, Any] = {
            "text": " ‖ ".join(progress.excerpt(s, _MISTAKE_CHARS // len(sides)) for s in sides),
            "row": int(number),
        }
        if table is not None:
            found["place"] = _place(table, number)
        return found

    return quote


def _on_dev(task: TaskData, model: Model, readings: np.ndarray) -> Findings:
    """`mistakes` are those that the model was surest of. In a regression, the largest errors."""
    dev = task.splits["dev"]
    quote = _dev_quotes(task)
    scheme = model.scheme
    confidences = model.confidences(dev.texts, readings)[dev.counted]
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
    return weaknesses.of(scheme, truth, readings, dev.names, quote, confidences) | {
        "mistakes": mistakes
    }


def _spans_on_dev(task: TaskData, readings: np.ndarray) -> Findings:
    found = span_mistakes.of(task.splits["dev"], readings)
    table = task.originals("dev")
    for mistakes in found["span_mistakes"].values() if table else ():
        for example in mistakes["examples"]:
            example["place"] = _place(table, example["row"])
    return found | {"mistakes": []}


def _explain(model: Model, task: TaskData, on_dev: Findings) -> None:
    """Adds the deciding words to the examples that a report shows."""
    quotes = [example for pair in on_dev.get("confused_pairs", ()) for example in pair["examples"]]
    quotes += on_dev["mistakes"]
    dev = task.splits["dev"]
    quotes = [q for q in quotes if characters_in([dev.texts[q["row"]]]) <= _MISTAKE_CHARS]
    answers = model.predict([dev.texts[q["row"]] for q in quotes], explain=_EXPLAINED_WORDS)
    for quote, answer in zip(quotes, answers, strict=True):
        quote["explanation"] = answer["explanation"]


def _baselines(task: TaskData, results: Results) -> dict[str, Results]:
    train = task.splits["train"]
    if task.scheme.marks_spans:  # among the candidates, if the run had any
        return {} if "choice" in results else {"crf": results["baseline"]}
    counts = collections.Counter(number for label in train.labels for number in label)
    guess = task.scheme.constant_guess([counts[n] for n in range(train.scheme.outputs)], len(train))

    def guesses(split: str) -> np.ndarray:
        return np.array([guess] * len(task.splits[split]))

    found = {"majority": plain_scores(task.splits, guesses, task.metric)}
    return found | ({"tfidf": results["baseline"]} if results.get("baseline") else {})


def _of_network(model: Model, weights: Weights, records: Records, name: str) -> Findings:
    (stored,) = (task for task in records.tasks if task.name == name)
    shown = records.vocabulary.tokenizer.decode(stored.splits["dev"][0].tokens)
    tokens, maps = attention_heads.Inspector(model, weights).maps(shown, _ATTENTION_TOKENS)
    is_long = stored.splits["train"].lengths > model.network.length
    is_cut = stored.scheme.paired or not (model.network.windows or model.marks_spans)
    return {
        "cut_short": float(is_long.mean()) if is_cut else 0.0,
        "external": records.counts["external"],
        "selections": records.counts["selections"],
        "attention": {"tokens": tokens, "percent": np.rint(100 * maps).astype(int).tolist()},
    }


def _of_model(run: Run, model: Model, task: TaskData, minutes: float | None) -> Findings:
    results = model.results
    scheme = model.scheme
    split = "dev" if results["test"] is None else "test"
    scored = task.splits[split]
    guess = scheme.guess(predictions.stored_readings(run, split, scheme))
    readings = predictions.stored_readings(run, "dev", scheme)
    if scheme.marks_spans:
        on_dev = _spans_on_dev(task, readings)
    else:
        on_dev = _on_dev(task, model, readings)
        if not task.folds:  # or the model has learnt those rows, and no longer makes these mistakes
            _explain(model, task, on_dev)
        seconds = min(_CURVE_SECONDS, _CURVE_SHARE * 60 * minutes) if minutes else _CURVE_SECONDS
        on_dev["learning_curve"] = learning_curve.of(task, seconds)
    return {
        "format_version": migrations.version_of(FINDINGS_FILE),
        "kind": scheme.kind,
        "baselines": _baselines(task, results),
        "split": split,
        **scheme.breakdown(scored.truth[scored.counted], guess[scored.counted], scored.names),
        **on_dev,
    }


def write(run: Run, runs: TaskRuns) -> None:
    """Writes those of a finished run of one task. All hosts must call it, to share a restore."""
    model = hosts.on_all(lambda: loading.load(run.path))
    name = model.results["task"]
    if trainer := runs.trainer:
        network = hosts.on_all(lambda: loading.open_network(run.path))
        weights = network.network.weights()

    def gather_and_write() -> None:
        task = next(task for task in runs.marked if task.name == name or len(runs.marked) == 1)
        findings = _of_model(run, model, task, runs.settings.minutes)
        if trainer:
            findings |= _of_network(network, weights, trainer.records, task.name)
        data = escaping.json(orjson.dumps(findings, option=orjson.OPT_SERIALIZE_NUMPY))
        run.write(FINDINGS_FILE, data)

    hosts.on_leader(gather_and_write)


def read(run: Run) -> Findings:
    findings = run.read_json(FINDINGS_FILE, "Run its training command again, which makes it.")
    return migrations.of_file(f"{run.path}/{FINDINGS_FILE}", {"format_version": 1} | findings)
