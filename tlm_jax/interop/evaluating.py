"""Scores a classifier on a task: every metric, each class's scores and the confusion matrix."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from tlm_jax.config import schema
from tlm_jax.data import sources, splits, tasks
from tlm_jax.data.tasks import Example
from tlm_jax.errors import TlmError
from tlm_jax.interop import predicting
from tlm_jax.interop.predictor import Predictor
from tlm_jax.progress import excerpt, log
from tlm_jax.training import metrics


def _examples(
    model: Predictor, source: str, split: str | None, options: schema.Task
) -> tuple[str, list[Example]]:
    """A split, cut as training cut it. A lone file is taken whole, unless it is the model's own."""
    origin, found = model.origin, sources.find(source)
    options = dataclasses.replace(
        predicting.reading_options(model, options), kind=model.scheme.kind
    )
    groups = splits.group_files(found, source, need_train=False)
    if split is None and len(found) == 1:
        with contextlib.suppress(TlmError):  # it may be too small to split
            task = tasks.read_task(source, options, hints=origin.columns)
            if task.fingerprint == origin.fingerprint:
                return "test", task.splits["test"]
        split, groups = "all", {"all": found}
    split = split or ("dev" if "dev" in groups and "test" not in groups else "test")
    if split != "all" and (split not in groups or len(found) == 1):
        parts = tasks.read_task(source, options, hints=origin.columns).splits
        if split not in parts:
            raise TlmError(f"{source} has no {split} split.")
        return split, parts[split]
    examples = []
    for file in groups[split]:
        rows, _ = tasks.read_examples(file, options, need_labels=True, hints=origin.columns)
        tasks.check_labels(file, rows, model.scheme.kind)
        examples += [example for _, example in rows]
    return split, examples


def evaluate(
    model: Predictor, source: str, split: str | None, options: schema.Task
) -> dict[str, Any]:
    split, examples = _examples(model, source, split, options)
    kind, scheme = model.scheme.kind, model.scheme
    targets, unseen = scheme.encode([example.label or () for example in examples])
    names = (*scheme.labels, *unseen)
    if unseen:
        listed = excerpt(", ".join(unseen), 200)
        if kind == "classification" and min(targets) >= len(scheme.labels):  # type: ignore[operator]
            known = excerpt(", ".join(scheme.labels), 200)
            raise TlmError(f"{source} has the labels {listed}, and the model only {known}.")
        log.warning("The model lacks some labels, whose rows count as mistakes: %s.", listed)
    truth = metrics.targets_of(
        kind, [t if isinstance(t, tuple) else [t] for t in targets], len(names)
    )
    texts = (text if pair is None else (text, pair) for text, pair, _ in examples)
    guess = metrics.decisions(
        kind, np.concatenate([outputs for outputs, _ in model.outputs(texts)])
    )
    scores = metrics.scores(kind, truth, guess, len(names))
    metric = model.origin.metric or metrics.BY_KIND[kind][0]
    report = {"split": split, "examples": len(examples), "metric": metric, "scores": scores}
    if kind == "classification" and len(set(guess)) == 1 < len(set(truth)):
        log.warning("The model predicts one class only: %s.", names[guess[0]])
    return report | metrics.breakdown(kind, truth, guess, names)


def as_text(report: dict[str, Any]) -> str:
    lines = [f"{report['examples']:,} examples ({report['split']})"]
    for name, score in report["scores"].items():
        lines.append(
            f"{name:<10}{score:7.2f}" + "  (the model's metric)" * (name == report["metric"])
        )
    names = [f"{i:>2} {excerpt(name, 30)}" for i, name in enumerate(report.get("classes", ()))]
    width = max(map(len, names), default=0)
    if names:
        lines += ["", f"{'':<{width}}  precision   recall       f1 examples"]
        for name, row in zip(names, report["classes"].values(), strict=True):
            scores = "".join(f"{row[key]:9.2f}" for key in ("precision", "recall", "f1"))
            lines.append(f"{name:<{width}}  {scores}{row['examples']:9,}")
    if "confusion" in report:
        cell = len(str(report["examples"])) + 2
        lines += [
            "",
            "Confusion matrix: a row for each true class, a column for each predicted one.",
        ]
        for name, row in [("", range(len(names))), *zip(names, report["confusion"], strict=True)]:
            lines.append(f"{name:<{width}}" + "".join(f"{count:>{cell}}" for count in row))
    return "\n".join(lines)
