"""What a user should see of a task before any compute is spent on it."""

from collections.abc import Mapping

from tlm_jax.config.schema import TaskOptions
from tlm_jax.io.progress import excerpt, log
from tlm_jax.kinds.label_names import count_names
from tlm_jax.tasks import oddities
from tlm_jax.tasks.cutting import Earlier
from tlm_jax.tasks.reading import Task, labels_of, read_tasks

_CLASSES_SHOWN = 30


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


def describe(task: Task) -> None:
    """Logs the columns and counts, and warns of what would make a score misleading."""
    chosen = ", ".join(f"{role} from '{name}'" for role, name in task.columns.items())
    log.info("\n".join([f"Task {task.name}: {task.scheme.kind}; {chosen}.", *_count_table(task)]))
    oddities.warn(task)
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


def read_and_describe(
    options: TaskOptions, earlier: Earlier | None = None, hints: Mapping[str, str] | None = None
) -> list[Task]:
    tasks = read_tasks(options, earlier, hints)
    for task in tasks:
        describe(task)
    return tasks
