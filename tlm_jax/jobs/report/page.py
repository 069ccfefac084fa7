"""`report.html`: one file that says how a run went, and what to change."""

import base64
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.jobs.report import findings, plots
from tlm_jax.jobs.report.findings import Findings
from tlm_jax.model.runs.description import Description
from tlm_jax.model.runs.run import (
    CONFIG_FILE,
    FINDINGS_FILE,
    REPORT_FILE,
    SUSPECTS_FILE,
    Results,
    Run,
)
from tlm_jax.model.scoring.results import headline, remarks
from tlm_jax.model.trainer import Trainer
from tlm_jax.network import flops
from tlm_jax.network.runtime import hosts
from tlm_jax.store import progress, storage
from tlm_jax.store.progress import log

_MANY_PASSES = 8
_MANY_CUT = 0.25


def advice(results: Results, found: Findings, config: dict[str, Any]) -> Iterator[str]:
    """Yields what to change when TF-IDF wins, most promising first."""
    joint = config["joint"]
    rows = config["rows"]
    tokens = found["external"]["tokens"]
    if found["cut_short"] > _MANY_CUT:
        yield (
            f"{found['cut_short']:.0%} of the texts are cut short, and TF-IDF reads them whole. "
            f"Raise rows.task_length from {rows['task_length']}."
        )
    if not joint["steps"]:
        yield "Add a joint stage on text like the task's: set joint.steps and corpus.path."
    elif not tokens:
        yield "The model saw only the task's text. Give it a corpus, with corpus.path."
    else:
        passes = joint["steps"] * joint["batch_size"] * rows["external_length"] / tokens
        if passes > _MANY_PASSES:
            yield f"The selection was read about {passes:.0f} times. Raise selection.top_k."
        yield f"Train for longer: raise joint.steps from {joint['steps']:,}."
        yield "If the selected passages are unlike the task, add text of its kind to the corpus."
    if results["best_step"] == config["finetune"]["steps"]:
        yield "Dev was best at the last step. Raise finetune.steps or finetune.learning_rate."
    if any(row["examples"] and not row["recall"] for row in found.get("classes", {}).values()):
        yield "Some classes are never found. Set task.class_weights=true."
    if not config["init_from"]:
        yield "Start from a pretrained encoder, with init_from."


def _embedded(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _section(run: Run, results: Results, shared_logs: list[Any]) -> dict[str, Any]:
    found = findings.read(run)
    config = run.read_json(CONFIG_FILE)
    rows = shared_logs + run.logs()
    tfidf = found["baselines"].get("tfidf")
    scores = {findings.BASELINE_NAMES[name]: score for name, score in found["baselines"].items()}
    if "network" in results:
        ours = {
            f"what was kept: the {results['choice']}": results,
            "the network alone": results["network"],
        }
    else:
        ours = {"this model": results}
    return {
        "results": results,
        "found": found,
        "remarks": [*headline(results), *remarks(results)],
        "scores": ours | dict(reversed(scores.items())),
        "lead": tfidf and results["dev"] - tfidf["dev"],
        "has_suspects": run.has(SUSPECTS_FILE),
        "advice": list(advice(results, found, config)),
        "curves": _embedded(plots.curves(rows, results["metric"])),
        "grid": _embedded(plots.attention_grid(np.array(found["attention"]["percent"]) / 100)),
    }


def _task_runs(run: Run, results: Results) -> dict[Run, Results]:
    return {run.of_task(name): task for name, task in results.get("tasks", {}).items()}


def write(run: Run) -> str:
    """Draws the report of a finished run from the RUN alone, and returns its path."""
    results = run.results
    if "tokens" not in results:
        raise TlmError(
            f"The run {run.path} has no report, as it has only a linear model. Use evaluate."
        )
    if task_runs := _task_runs(run, results):
        shared_logs = run.logs()
        sections = [_section(its_run, task, shared_logs) for its_run, task in task_runs.items()]
    else:
        sections = [_section(run, results, [])]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tlm_jax.jobs.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: progress.printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["as"] = lambda value, form: "–" if value is None else format(value, form)
    page = environment.get_template("report.html.jinja").render(
        sections=sections,
        results=results,
        config=run.read_json(CONFIG_FILE),
        spec=Description.load(run).spec,
        bert_flops=flops.PRETRAINING_FLOPS["BERT-Base"],
    )
    run.write(REPORT_FILE, page.encode())
    return f"{run.path}/{REPORT_FILE}"


def is_complete(run: Run, results: Results) -> bool:
    if not run.is_sound(REPORT_FILE):
        return False
    if "tasks" not in results:
        return run.is_sound(FINDINGS_FILE)
    tasks = _task_runs(run, results).items()
    return all(is_complete(*task) for task in tasks if storage.exists(task[0].path))


def complete(run: Run, results: Results, trainer: Trainer) -> None:
    """Gives a finished run, and each of its tasks, whatever of its report is missing or damaged."""
    if hosts.on_leader(lambda: is_complete(run, results)):
        return
    for its_run, its_results in _task_runs(run, results).items():
        complete(its_run, its_results, trainer)
    with trainer.watching() as guard:
        guard.expect("the report", slow=True)
        if "tasks" not in results:
            log.info("Drawing the report of %s.", results["task"])
            findings.write(run, trainer.records)
        hosts.on_leader(lambda: write(run))
