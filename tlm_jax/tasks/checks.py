"""What a user should see of a task before any compute is spent on it."""

from collections.abc import Collection, Mapping

from tlm_jax.config.schema import TaskOptions
from tlm_jax.io.progress import excerpt, log
from tlm_jax.kinds.label_names import count_names, names_in
from tlm_jax.tasks import label_lists, oddities
from tlm_jax.tasks.reading import Task, labels_of, read_tasks
from tlm_jax.tasks.rows import Place

_CLASSES_SHOWN = 30
_ODDITIES_SHOWN = 10


def _count_table(task: Task) -> list[str]:
    rows = [["", *task.splits], ["rows", *(f"{len(part):,}" for part in task.splits.values())]]
    counts = [count_names(e.label for e in part) for part in task.splits.values()]
    for name in task.scheme.labels[:_CLASSES_SHOWN]:
        rows.append([excerpt(name, 30), *(f"{count[name]:,}" for count in counts)])
    width = max(len(row[0]) for row in rows)
    lines = [f"  {row[0]:<{width}}" + "".join(f"{cell:>9}" for cell in row[1:]) for row in rows]
    more = len(task.scheme.labels) - _CLASSES_SHOWN
    if more > 0:
        lines.append(f"  and {more:,} more classes")
    return lines


def _first_places(task: Task, names: Collection[str]) -> dict[str, str]:
    """Where each label is first found, as the start of a message, if that is known."""
    first: dict[str, Place] = {}
    for split, places in task.places.items() if names else ():
        for example, place in zip(task.splits[split], places, strict=True):
            for name in names_in(example.label):
                if name in names:
                    first[name] = min(first.get(name, place), place)
    return {name: f"{first[name]}: " if name in first else "" for name in names}


def _warn_of_class_names(task: Task, counts: Mapping[str, int]) -> None:
    pairs = oddities.probably_one(counts)
    where = _first_places(task, {rare for _, rare in pairs[:_ODDITIES_SHOWN]})
    for common, rare in pairs[:_ODDITIES_SHOWN]:
        log.warning(
            "%s'%s' (%d rows) and '%s' (%d) are probably one label. They are kept apart, so "
            "correct the file if they are.",
            where[rare],
            excerpt(rare),
            counts[rare],
            excerpt(common),
            counts[common],
        )
    if len(pairs) > _ODDITIES_SHOWN:
        log.warning("So are %d more pairs of labels.", len(pairs) - _ODDITIES_SHOWN)
    if character := label_lists.likely_separator(list(counts), ";|,#"):
        log.warning(
            "Some labels look like several, joined by '%s'. Each such list is now one class: "
            "--label_separator '%s' (task.label_separator in a config) splits them.",
            character,
            character,
        )


def _warn_of_odd_labels(task: Task) -> None:
    counts = count_names(example.label for part in task.splits.values() for example in part)
    if task.scheme.labels:
        _warn_of_class_names(task, counts)
    if task.scheme.takes_lists:
        return
    for name, where in _first_places(task, oddities.far_targets(counts)).items():
        log.warning(
            "%sthe target %s is far from all the others. If it is a total or a code for no label, "
            "remove the row or pass --missing_labels=%s",
            where,
            name,
            name,
        )


def describe(task: Task) -> None:
    """Logs the columns and counts, and warns of what would make a score misleading."""
    chosen = ", ".join(f"{role} from '{name}'" for role, name in task.columns.items())
    log.info("\n".join([f"Task {task.name}: {task.scheme.kind}; {chosen}.", *_count_table(task)]))
    _warn_of_odd_labels(task)
    for split, examples in list(task.splits.items())[1:]:
        present = count_names(example.label for example in examples)
        absent = [name for name in task.scheme.labels if name not in present]
        if absent and examples[0].label is not None:
            listed = excerpt(", ".join(absent), 200)
            log.warning("%s has no example of these classes of train: %s.", split, listed)
        if examples[0].label is None:
            log.info("The test split has no labels. It gets predictions, and no score.")
        elif unseen := task.scheme.encode(labels_of(examples))[1]:
            log.warning(
                "%s has labels that train lacks, which can never be predicted: %s.",
                split,
                excerpt(", ".join(unseen), 200),
            )
        if shared := sum(task.in_train(split)):
            log.warning("%d of the %d %s texts are also in train.", shared, len(examples), split)
    dev = {example.key for example in task.splits["dev"]}
    if shared := sum(example.key in dev for example in task.splits.get("test", ())):
        log.warning("%d test texts are also in dev.", shared)
    if "test" not in task.splits:
        log.info("There is no test split, so only dev is scored.")


def read_and_describe(options: TaskOptions) -> list[Task]:
    tasks = read_tasks(options)
    for task in tasks:
        describe(task)
    return tasks
