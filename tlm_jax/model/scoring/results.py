"""A model's scores on dev and test, as `results.json` has them, and its stored predictions."""

from collections.abc import Callable, Mapping

import numpy as np

from tlm_jax.kinds import intervals
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.kinds.spans import Spans
from tlm_jax.model import mixing
from tlm_jax.model.member import BASELINE, CRF, NETWORK
from tlm_jax.model.mixing import Mix, Outputs
from tlm_jax.model.runs import held_out, predictions
from tlm_jax.model.runs.run import Results, Run
from tlm_jax.model.scoring.split import Split, Splits, TaskData
from tlm_jax.read.tasks import giveaways
from tlm_jax.read.tasks.splits import SPLITS
from tlm_jax.store.progress import excerpt, log

BySplit = Mapping[str, Outputs]  # the members' outputs for dev, and for test if there is one
MEMBER_NAMES = {"linear": "linear model", "vectors": "word vectors", "crf": "CRF"}


def write_predictions(run: Run, task: TaskData, outputs: BySplit, mix: Mix) -> None:
    held_out.write(run, task)
    scheme = task.scheme.with_thresholds(mix.thresholds)
    for name, members in outputs.items():
        readings = scheme.readings(mix.outputs(members))
        has_text = predictions.has_text(task.splits[name].texts)
        predictions.write(run, name, scheme, readings, has_text, task.originals(name))


def plain_scores(splits: Splits, guess: Callable[[str], np.ndarray], metric: str) -> Results:
    """Returns `dev` and `test`, of which the latter may be None."""
    return {
        name: splits[name].scores(guess(name))[metric]
        if name in splits and splits[name].can_judge
        else None
        for name in ("dev", "test")
    }


def intervals_of(
    split: Split, guess: np.ndarray, baseline: np.ndarray | None, metric: str
) -> dict[str, list[float] | None]:
    """Returns the 95% intervals of the `score`, and of its `gap` to the baseline's."""
    rows = split.counted
    theirs = None if baseline is None else baseline[rows]
    groups = split.groups[rows] if len(split.groups) else rows
    score, gap = intervals.of(
        split.scheme, split.truth[rows], guess[rows], theirs, split.classes, metric, groups
    )
    return {"score": score, "gap": gap}


def both_ways(split: Split, guess: np.ndarray) -> dict[str, dict[str, float]]:
    """Returns the scores with and without the rows that were trained on, if there are any."""
    found = {}
    if split.trained_on.any():
        found["as_published"] = split.scores(guess, np.arange(len(split)))
        if not split.trained_on.all():
            found["without_train_texts"] = split.scores(guess, np.flatnonzero(~split.trained_on))
    return found


def _texts_with_label(splits: Splits) -> int:
    """Returns how many texts give their label away, or 0 if that is not suspicious."""
    if splits["dev"].scheme.marks_spans:
        return 0
    names = splits["dev"].names
    labelled = [split for split in splits.values() if split.labels and split.scheme.labels]
    texts = (text for split in labelled for text in split.texts)
    return giveaways.count(
        [text if isinstance(text, str) else "\n".join(text) for text in texts],
        [tuple(names[int(n)] for n in label) for split in labelled for label in split.labels],
    )


def of(
    splits: Splits,
    outputs: BySplit,
    mix: Mix,
    metric: str,
    baseline: Mix | None = None,
) -> Results:
    """Returns the scores of a mix. They leave out the rows that were trained on."""
    scheme = splits["dev"].scheme
    guesses = {name: mix.guess(scheme, members) for name, members in outputs.items()}
    results: Results = {"metric": metric, "test": None}
    judges = [name for name in outputs if splits[name].can_judge]
    for name in judges:
        scores = splits[name].scores(guesses[name])
        results |= {name: scores[metric], f"{name}_scores": scores}
        if absent := scheme.absent(splits[name].truth[splits[name].counted]):
            results.setdefault("absent_classes", {})[name] = absent
    for name in outputs:
        if splits[name].labels:
            results[f"{name}_texts_in_train"] = int(splits[name].trained_on.sum())
    if "test_texts_in_train" in results:
        for way, scores in both_ways(splits["test"], guesses["test"]).items():
            results[f"test_{way}"] = scores[metric]
    results["examples"] = {name: len(splits.get(name, ())) for name in SPLITS}
    if count := _texts_with_label(splits):
        results["texts_with_label"] = count
    if splits["dev"].as_published:
        results["as_published"] = True
    if mix.thresholds:
        results["thresholds"] = mix.thresholds
    last = judges[-1]
    theirs = baseline.guess(scheme, outputs[last]) if baseline else None
    results["intervals"] = {
        "split": last,
        "rows": len(splits[last].counted),
        **intervals_of(splits[last], guesses[last], theirs, metric),
    }
    return results


def _warn_of_one_class(scheme: Scheme, guess: np.ndarray) -> None:
    if scheme.marks_spans:
        if not any(guess):
            log.warning("The model finds no span in any dev text. Train for longer, or label more.")
    elif len(guess) > 1 and (guess == guess[0]).all():
        log.warning(
            "The model predicts one class only, for every dev text. Train for longer. With a "
            "config, you can also lower finetune.learning_rate or set task.class_weights."
        )


def of_choice(task: TaskData, outputs: BySplit, mixes: Mapping[str, Mix], choice: str) -> Results:
    """Returns the scores of the candidate that was kept, beside the baseline's."""

    def scores(name: str) -> Results:
        def guess(split: str) -> np.ndarray:
            return mixes[name].guess(task.scheme, outputs[split])

        return plain_scores(task.splits, guess, task.metric)

    _warn_of_one_class(task.scheme, mixes[choice].guess(task.scheme, outputs["dev"]))
    baseline = CRF if CRF in mixes else BASELINE
    found = {
        "task": task.name,
        **(mixing.as_results(mixes[NETWORK]) if NETWORK in mixes else {}),
        **of(task.splits, outputs, mixes[choice], task.metric, mixes.get(baseline)),
        "baseline": scores(baseline) if baseline in mixes else None,
    }
    found |= {"folds": task.folds} if task.folds else {}
    if choice == NETWORK and mixing.BLEND not in mixes:  # there was nothing to choose from
        return found
    dev = task.splits["dev"]
    network = scores(NETWORK) if NETWORK in mixes else None
    if network and mixes[NETWORK].thresholds:
        network["thresholds"] = mixes[NETWORK].thresholds
    return found | {
        "choice": choice,
        "candidates": {
            name: dev.scores(mix.guess(task.scheme, outputs["dev"]))[task.metric]
            for name, mix in mixes.items()
            if name != BASELINE
        },
        "thresholds": mixes[choice].thresholds,
        "network": network,
    }


def headline(results: Results) -> list[str]:
    """Returns the score with its interval, if the results have one."""
    if "intervals" not in results:
        return []
    split = results["intervals"]["split"]
    rows = results["intervals"].get("rows", results["examples"][split])
    low, high = results["intervals"]["score"]
    doubt = ["Test gives no score. Dev chose the model, so its score flatters it."]
    return [
        *(doubt if split == "dev" else ()),
        f"On {rows:,} {split} rows, {results['metric']} is {results[split]:.1f} "
        f"(95% interval {low:.1f} to {high:.1f}).",
    ]


def is_of_spans(results: Results) -> bool:
    return results["metric"] in Spans.metrics


def verdict(results: Results) -> list[str]:
    """Returns whether the gap to the baseline is more than chance, if the results have one."""
    intervals = results.get("intervals", {})
    if not intervals.get("gap") or results.get("choice") == CRF:
        return []
    split = intervals["split"]
    baseline = results["baseline"][split]
    low, high = intervals["gap"]
    chance = "could be chance" if low <= 0 <= high else "is more than chance"
    name = "a CRF" if is_of_spans(results) else "TF-IDF of the raw text"
    return [
        f"The baseline, {name}, scores {baseline:.1f}. The gap of "
        f"{results[split] - baseline:+.1f} ({low:+.1f} to {high:+.1f}) {chance}."
    ]


def _test_in_train(results: Results, count: int) -> str:
    if results["test"] is None:
        return "Every test text was trained on, or a near-copy was, so test has no score."
    said = f"{count:,} of the {results['examples']['test']:,} test texts were trained on"
    clean = results.get("test_without_train_texts")
    if "test_as_published" in results and not results.get("as_published"):
        return (
            f"{said}, or near-copies were. The score leaves them out. With them it is "
            f"{results['test_as_published']:.1f}."
        )
    without = "" if clean is None else f" Without them it is {clean:.1f}."
    return f"{said}, and the score counts them.{without}"


def remarks(results: Results) -> list[str]:
    """Returns what must be said beside the scores, for them not to mislead."""
    found = []
    if folds := results.get("folds"):
        found.append(
            f"With so few rows, the model is fitted on all {len(folds):,} of train and dev. The "
            f"scores on dev are cross-validated, in {len(set(folds))} folds of those rows."
        )
    if count := results.get("test_texts_in_train"):
        found.append(_test_in_train(results, count))
    if count := results.get("dev_texts_in_train"):
        fate = "count too" if results.get("as_published") else "are left out of every choice"
        found.append(f"{count:,} dev texts that were trained on {fate}.")
    for split, names in results.get("absent_classes", {}).items():
        found.append(f"The {split} split has no example of {excerpt(', '.join(names))}.")
    if count := results.get("texts_with_label"):
        total = sum(results["examples"].values())
        share = f"All {count:,}" if count == total else f"{count:,} of the {total:,}"
        found.append(
            f"{share} texts hold their label. If new texts will not, the score is too high: take "
            "the label out of the texts."
        )
    return found
