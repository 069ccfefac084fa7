"""The last lines of a job: its scores, beside the linear model's."""

from tlm_jax.model.runs.run import REPORT_FILE, Results
from tlm_jax.model.scoring.results import MEMBER_NAMES, headline, is_of_spans, remarks, verdict
from tlm_jax.store import storage


def of_choice(results: Results) -> str:
    """Lists the candidates of a run that had several, and scores the one that it kept."""
    rows = f"{results['examples']['dev']:,} {'cross-validated' if 'folds' in results else 'dev'}"
    lines = [f"{results['task']}: {results['metric']} on {rows} rows"]
    for name, score in results["candidates"].items():
        kept = "  kept" if name == results["choice"] else ""
        lines.append(f"  {MEMBER_NAMES.get(name, name):<13}{score:6.1f}{kept}")
    return "\n".join([*lines, *remarks(results), *headline(results), *verdict(results)])


def _score(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def of_networks(results: Results) -> str:
    """Gives a row for each task's network, and what training has cost."""
    tasks = list(results.get("tasks", {"": results}).values())
    width = max(4, *(len(task["task"]) for task in tasks))
    lines = [f"{'task':<{width}}  {'metric':<9}{'dev':>8}{'test':>8}"]
    for task in tasks:
        scores = "".join(f"{_score(task[split]):>8}" for split in ("dev", "test"))
        lines.append(f"{task['task']:<{width}}  {task['metric']:<9}{scores}")
        if baseline := task.get("baseline"):
            scores = "".join(f"{_score(baseline[split]):>8}" for split in ("dev", "test"))
            lead = task["dev"] - baseline["dev"]
            outcome = f"the network leads on dev by {lead:.2f}" if lead > 0 else "not beaten on dev"
            name = "  CRF" if is_of_spans(task) else "  linear model"
            lines.append(f"{name:<{width + 11}}{scores}  ({outcome})")
        lines += [f"  {line}" for line in (*remarks(task), *headline(task))]
    cost = "{tokens:,} tokens, {flops:.2e} FLOPs, {seconds:,.0f} s of training".format_map(results)
    return "\n".join([*lines, cost])


def of_run(results: Results, workdir: str) -> str:
    report = (
        " Open report.html there."
        if storage.exists(storage.resolve(f"{workdir}/{REPORT_FILE}"))
        else ""
    )
    place = f"The run is in {workdir}.{report}"
    tasks = results.get("tasks", {"": results}).values()
    if all("choice" in task for task in tasks):
        return "\n".join([place, *map(of_choice, tasks)])
    return f"{of_networks(results)}\n{place}"
