"""`report.html`: one file that says how a run went, and what to do next."""

import base64
import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jinja2
import numpy as np

from tlm_jax.errors import TlmError
from tlm_jax.jobs.report import advice, findings, plots
from tlm_jax.jobs.report.findings import Findings
from tlm_jax.jobs.task_runs import TaskRuns
from tlm_jax.model.member import CRF
from tlm_jax.model.runs.description import Description
from tlm_jax.model.runs.run import (
    CONFIG_FILE,
    FINDINGS_FILE,
    REPORT_FILE,
    SUSPECTS_FILE,
    Results,
    Run,
)
from tlm_jax.model.scoring import span_mistakes
from tlm_jax.model.scoring.results import MEMBER_NAMES, headline, remarks, verdict
from tlm_jax.network import flops
from tlm_jax.network.runtime import hosts
from tlm_jax.network.runtime.watchdog import Watchdog
from tlm_jax.store import progress, storage
from tlm_jax.store.progress import log

_SUSPECTS = 8
_SUSPECT_CHARS = 300
_MISTAKES = 6
_FIRST_WITH_EVERY_REPORT = 5  # in an earlier format of a RUN, a linear model alone has none


def _embedded(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _marked(quote: dict[str, Any]) -> Iterator[tuple[str, bool]]:
    """Yields a quoted text in pieces, and whether each is among those that decided the answer."""
    phrases = [why["text"] for why in quote.get("explanation", ()) if why["weight"] > 0]
    if not phrases:
        yield quote["text"], False
        return
    choices = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    pieces = re.split(f"(?<![A-Za-z0-9])({choices})(?![A-Za-z0-9])", quote["text"])
    yield from zip(pieces, itertools.cycle([False, True]))


def _scores(results: Results, found: Findings) -> dict[str, Results]:
    """Returns the rows of the table. Some members were not scored on test."""
    choice = results.get("choice")
    rows = {f"kept: {MEMBER_NAMES.get(choice, choice)}" if choice else "this model": results}
    for name, dev in results.get("candidates", {}).items():
        if name != choice:
            own = results.get("baseline" if name == CRF else name)
            rows[MEMBER_NAMES.get(name, name)] = own or {"dev": dev, "test": None}
    baselines = reversed(found["baselines"].items())
    return rows | {findings.BASELINE_NAMES[name]: score for name, score in baselines}


def _other_mistakes(found: Findings) -> list[dict[str, Any]]:
    """Returns the surest mistakes that no confused pair has shown already."""
    pairs = found.get("confused_pairs", ())
    shown = {example["text"] for pair in pairs for example in pair["examples"]}
    others = {row["text"]: row for row in found["mistakes"] if row["text"] not in shown}
    return list(others.values())[:_MISTAKES]


def _suspects(run: Run) -> list[dict[str, str]]:
    if not run.is_sound(SUSPECTS_FILE):  # people edit it
        return []
    rows = run.read_csv(SUSPECTS_FILE)
    return [
        {
            "text": " ‖ ".join(
                progress.excerpt(row[side], _SUSPECT_CHARS)
                for side in ("text", "text_pair")
                if side in row
            ),
            "place": f"{row['file']}, line {row['line']}",
            "label": row["label"],
            "predicted": row["proposed"],
        }
        for row in itertools.islice(rows, _SUSPECTS)
    ]


def _section(run: Run, results: Results, shared_logs: Sequence[Any]) -> dict[str, Any]:
    found = findings.read(run)
    config = run.read_json(CONFIG_FILE)
    tfidf = found["baselines"].get("tfidf")
    section = {
        "results": results,
        "found": found,
        "headline": [*headline(results), *verdict(results)],
        "remarks": remarks(results),
        "scores": _scores(results, found),
        "lead": tfidf and results["dev"] - tfidf["dev"],
        "next_step": advice.next_step(results, found, config),
        "mistakes": _other_mistakes(found),
        "suspects": _suspects(run),
    }
    if not results["stages"]:
        return section
    return section | {
        "spec": Description.load(run).spec,
        "advice": list(advice.when_beaten(results, found, config)),
        "curves": plots.curves([*shared_logs, *run.logs()], results["metric"]),
        "grid": plots.attention_grid(np.array(found["attention"]["percent"]) / 100),
    }


def _task_runs(run: Run, results: Results) -> dict[Run, Results]:
    return {run.of_task(name): task for name, task in results.get("tasks", {}).items()}


def _never_had_one(run: Run, results: Results) -> bool:
    return "tokens" not in results and run.folder.version < _FIRST_WITH_EVERY_REPORT


def write(run: Run) -> str:
    """Draws the report of a finished run from the RUN alone, and returns its path."""
    results = run.results
    if _never_had_one(run, results):
        raise TlmError(
            f"The run {run.path} has no report, as an earlier release kept only a linear model in "
            "it. Use evaluate, or fit it again with --overwrite."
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
    environment.filters |= {"marked": _marked, "embedded": _embedded}
    environment.filters["as_change"] = span_mistakes.as_change
    page = environment.get_template("report.html.jinja").render(
        sections=sections,
        ways=span_mistakes.TITLES,
        results=results,
        config=run.read_json(CONFIG_FILE),
        bert_flops=flops.PRETRAINING_FLOPS["BERT-Base"],
    )
    run.write(REPORT_FILE, page.encode())
    return f"{run.path}/{REPORT_FILE}"


def is_complete(run: Run, results: Results) -> bool:
    if not run.is_sound(REPORT_FILE):
        return _never_had_one(run, results)
    if "tasks" not in results:
        return run.is_sound(FINDINGS_FILE)
    tasks = _task_runs(run, results).items()
    return all(is_complete(*task) for task in tasks if storage.exists(task[0].path))


def complete(run: Run, results: Results, runs: TaskRuns) -> None:
    """Gives a finished run, and each of its tasks, whatever of its report is missing or damaged."""
    if hosts.on_leader(lambda: is_complete(run, results)):
        return
    for its_run, its_results in _task_runs(run, results).items():
        complete(its_run, its_results, runs)
    with runs.trainer.watching() if runs.trainer else contextlib.nullcontext(Watchdog()) as guard:
        guard.expect("the report", slow=True)
        if "tasks" not in results:
            log.info("Drawing the report of %s.", results["task"])
            findings.write(run, runs)
        hosts.on_leader(lambda: write(run))
