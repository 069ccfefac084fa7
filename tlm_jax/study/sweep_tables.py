"""A sweep's outcomes as `results.md`, `results.csv` and `results.png`."""

import csv
import dataclasses
import io
import os
import re
import statistics
from collections.abc import Sequence
from typing import Any

from tlm_jax.jobs.report import findings, plots
from tlm_jax.store import escaping, progress, storage
from tlm_jax.study.sweeps import Outcome

_ABSOLUTE_PATH = re.compile(r"(?<![^ =,'])/[^ ,'][^,']*")
_NAMES = ("row", "task", "chosen")


@dataclasses.dataclass(frozen=True)
class ResultLine:
    """A row's result on one task. Scores are means over `seeds`."""

    row: str
    task: str
    metric: str
    dev: float
    test: float | None
    dev_deviation: float | None = None
    test_deviation: float | None = None
    seeds: int = 1
    parameters: int | None = None
    flops: float | None = None
    selected_tokens: int | None = None
    chosen: str = ""
    run: str = ""


def _result_line(outcome: Outcome, workdir: str) -> ResultLine:
    first = outcome.results[0]
    scores: dict[str, Any] = {}
    for split in ("dev", "test"):
        values = [results[split] for results in outcome.results if results[split] is not None]
        scores[split] = statistics.fmean(values) if values else None
        scores[f"{split}_deviation"] = statistics.stdev(values) if len(values) > 1 else None
    return ResultLine(
        row=outcome.cell.row,
        task=outcome.cell.column or first["task"],
        metric=first["metric"],
        **scores,
        seeds=len(outcome.results),
        parameters=first["parameters"],
        flops=first["flops"],
        selected_tokens=outcome.findings["external"]["tokens"],
        chosen=outcome.choice,
        run=first["run"].removeprefix(f"{workdir}/"),
    )


def _with_baselines(outcomes: Sequence[Outcome], workdir: str) -> list[ResultLine]:
    lines: dict[tuple[str, str], ResultLine] = {}
    for outcome in outcomes:
        line = _result_line(outcome, workdir)
        for key, scores in outcome.findings["baselines"].items():
            name = findings.BASELINE_NAMES[key]
            lines.setdefault((name, line.task), ResultLine(name, line.task, line.metric, **scores))
        lines[line.row, line.task] = line
    return list(lines.values())


def _presentable(lines: Sequence[ResultLine]) -> list[ResultLine]:
    """Escapes the lines' names, and takes from their paths the folders that all have in common."""
    names = [getattr(line, field) for line in lines for field in _NAMES]
    paths = [os.path.normpath(path) for name in names for path in _ABSOLUTE_PATH.findall(name)]
    common = os.path.commonpath([os.path.dirname(path) for path in paths] or ["/"])

    def shortened(name: str) -> str:
        short = _ABSOLUTE_PATH.sub(lambda path: os.path.relpath(path[0], common), name)
        return progress.printable(short)

    changes: list[dict[str, Any]] = [
        {field: shortened(getattr(line, field)) for field in _NAMES} for line in lines
    ]
    return [dataclasses.replace(line, **new) for line, new in zip(lines, changes, strict=True)]


def _score(mean: float | None, deviation: float | None) -> str:
    if mean is None:
        return ""
    return f"{mean:.1f}" if deviation is None else f"{mean:.1f} ± {deviation:.1f}"


def _markdown(lines: Sequence[ResultLine]) -> str:
    """A row for each setting and two columns for each task. Sizes are means over the tasks."""
    metric_of = {line.task: line.metric for line in lines}
    header = ["", "parameters", "FLOPs", "selected tokens"]
    header += [f"{task} {split} {m}" for task, m in metric_of.items() for split in ("dev", "test")]
    if len(metric_of) > 1:
        header.append("mean dev")
    table = [[escaping.markdown(title) for title in header], ["---"] * len(header)]
    for row in dict.fromkeys(line.row for line in lines):
        by_task = {line.task: line for line in lines if line.row == row}
        cells = [escaping.markdown(row)]
        for field, form in (("parameters", ",.0f"), ("flops", ".2e"), ("selected_tokens", ",.0f")):
            sizes = [getattr(line, field) for line in by_task.values()]
            cells.append("" if None in sizes else format(statistics.fmean(sizes), form))
        for line in map(by_task.get, metric_of):
            cells.append(_score(line.dev, line.dev_deviation) if line else "")
            cells.append(_score(line.test, line.test_deviation) if line else "")
        if len(metric_of) > 1:
            devs = [line.dev for line in by_task.values()]
            is_whole = len(devs) == len(metric_of)
            cells.append(_score(statistics.fmean(devs), None) if is_whole else "")
        table.append(cells)
    notes = [
        f"- {escaping.markdown(f'{line.row}, {line.task}: dev chose {line.chosen}')}\n"
        for line in lines
        if line.chosen
    ]
    text = "".join(f"| {' | '.join(cells)} |\n" for cells in table)
    return f"{text}\n{''.join(notes)}" if notes else text


def _csv(lines: Sequence[ResultLine]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in dataclasses.fields(ResultLine))
    for line in lines:
        writer.writerow(
            escaping.csv_cell(v) if isinstance(v, str) else v for v in dataclasses.astuple(line)
        )
    return text.getvalue()


def write(outcomes: Sequence[Outcome], workdir: str, name: str) -> str:
    """Writes `NAME.md`, `.csv` and `.png`, and returns the Markdown."""
    lines = _presentable(_with_baselines(outcomes, workdir))
    panels: dict[str, dict[str, tuple[float, float, float]]] = {}
    for line in lines:
        split = "dev" if line.test is None else "test"
        point = line.flops or 0.0, getattr(line, split), getattr(line, f"{split}_deviation") or 0.0
        if line.row != findings.BASELINE_NAMES["majority"]:  # it would flatten the rest
            panels.setdefault(f"{line.task}: {split} {line.metric}", {})[line.row] = point
    storage.write_bytes(f"{workdir}/{name}.csv", _csv(lines).encode())
    storage.write_bytes(f"{workdir}/{name}.png", plots.score_against_flops(panels))
    markdown = _markdown(lines)
    storage.write_bytes(f"{workdir}/{name}.md", markdown.encode())
    return markdown
