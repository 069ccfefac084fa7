"""What a report advises: whether to label more or to train longer, and what to change."""

from collections.abc import Iterator
from typing import Any

from tlm_jax.jobs.report.findings import Findings
from tlm_jax.model.runs.run import Results

_MANY_PASSES = 8
_MANY_CUT = 0.25
_GAIN_OF_MINUTES = 0.6  # in dev, from twice the FLOPs. docs/scaling.md has the ladder it is from
_GAIN_OF_A_NETWORK = 5.0  # over the linear model, in the first table of docs/results.md
_WORTH_LABELLING = 0.3  # points


def _of_labels(results: Results, curve: list[dict[str, float]]) -> tuple[float, str]:
    """Returns what twice the labels may add, and how that is known."""
    half, whole = curve[-2:]
    gain = whole["dev"] - half["dev"]
    said = (
        f"From {half['rows']:,} to {whole['rows']:,} rows, a quick linear model's score moved "
        f"by {gain:+.1f} points."
    )
    if 3 * whole["rows"] < results["examples"]["train"]:
        said += " You have far more rows than that, so expect less from doubling them."
    # A better model has fewer mistakes left for new rows to mend.
    room = min(1.0, (100 - results["dev"]) / max(1e-9, 100 - whole["dev"]))
    return gain * room, said


def _of_minutes(results: Results, config: dict[str, Any]) -> tuple[float, str]:
    """Returns what more time may add, and why."""
    if not results["stages"]:
        return _GAIN_OF_A_NETWORK, (
            "The minutes were too few for a network. On our benchmarks, ten minutes and a corpus "
            f"add about {_GAIN_OF_A_NETWORK:.0f} points."
        )
    if results.get("choice") not in (None, "blend", "network"):
        return 0.0, "The network added nothing on dev. A corpus may help it more than time."
    if config.get("minutes") and results["seconds"] < 0.3 * 60 * config["minutes"]:
        return 0.0, "Training took under a third of the minutes, so more would hardly be used."
    return _GAIN_OF_MINUTES, (
        f"On our benchmarks, twice the training adds about {_GAIN_OF_MINUTES} points. That was not "
        "measured on your task."
    )


def next_step(results: Results, found: Findings, config: dict[str, Any]) -> list[str]:
    """Returns whether more labels or more minutes would help more, and then the two reasons."""
    if len(curve := found.get("learning_curve", [])) < 2:
        return []
    of_labels, why_labels = _of_labels(results, curve)
    of_minutes, why_minutes = _of_minutes(results, config)
    if of_labels > max(_WORTH_LABELLING, of_minutes):
        verdict = "More labels should help more than more minutes."
    elif of_minutes:
        verdict = "More minutes should help more than more labels."
    else:
        verdict = "Neither more labels nor more minutes should help much. Check the labels below."
    return [verdict, why_labels, why_minutes]


def when_beaten(results: Results, found: Findings, config: dict[str, Any]) -> Iterator[str]:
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
