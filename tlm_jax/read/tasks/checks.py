"""Tells a user what was read of a task, and what looks wrong, before any compute is spent."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping

from tlm_jax.config.schema import TaskOptions
from tlm_jax.kinds.label_names import as_number, count_names, folded, names_in
from tlm_jax.read.tasks.cutting import Earlier
from tlm_jax.read.tasks.reading import Task, labels_of, read_tasks
from tlm_jax.read.tasks.rows import Place
from tlm_jax.store.progress import excerpt, log

_MISSPELLINGS_SHOWN = 10
_SHORTEST_MISSPELT = 5  # `cat` and `car` are two words
_LONGEST_MISSPELT = 60

_CLASSES_SHOWN = 30


def _words(name: str) -> list[str]:
    """Returns a name's words without case, accents or marks between them. `C++` keeps its signs."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    letters = re.sub("[\u0300-\u036f\u200b-\u200f\ufeff]", "", letters)
    return re.findall(r"[^\s_/.,;:'\"-]+(?:-$)?", letters)


def _with_a_letter_less(letters: str) -> Iterator[str]:
    return (letters[:i] + letters[i + 1 :] for i in range(len(letters)))


def _is_a_slip(common: str, rare: str, counts: Mapping[str, int]) -> bool:
    """Returns whether `rare` is a misspelling of `common`, given that they differ by a letter."""
    ours = _words(common)
    theirs = _words(rare)
    if re.findall(r"\d+", common) != re.findall(r"\d+", rare):
        return False
    if len(ours) == len(theirs) and any(
        a != b and min(len(a), len(b)) < 3 for a, b in zip(ours, theirs, strict=True)
    ):
        return False  # `plan a` and `plan b`
    a = "".join(ours)
    b = "".join(theirs)
    # Another letter often makes another word, as in `hiring` and `firing`.
    return len(a) != len(b) or sorted(a) == sorted(b) or 4 * counts[rare] <= counts[common]


def probably_one(counts: Mapping[str, int]) -> list[tuple[str, str]]:
    """Returns the pairs of names that differ by punctuation or by a slip, the commoner first.

    Names meet under what is left of them without one letter, so no two are compared needlessly.
    """
    pairs = []
    by_letters: dict[str, str] = {}
    by_remainder: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        letters = "".join(_words(name))
        if not letters or as_number(name) is not None:
            continue
        twin = by_letters.setdefault(letters, name)
        if twin != name and re.findall(r"-?\d+", twin) == re.findall(r"-?\d+", name):
            pairs.append((twin, name))
        elif _SHORTEST_MISSPELT - 1 <= len(letters) <= _LONGEST_MISSPELT:
            keys = [letters]
            if len(letters) >= _SHORTEST_MISSPELT:
                keys += _with_a_letter_less(letters)
            met = dict.fromkeys(by_remainder.setdefault(key, name) for key in keys)
            slips = (other for other in met if other != name and _is_a_slip(other, name, counts))
            if other := next(slips, None):
                pairs.append((other, name))
    return pairs


def _first_places(task: Task, names: Collection[str]) -> dict[str, str]:
    """Returns where each label is first found, as the start of a message, if that is known."""
    first: dict[str, Place] = {}
    for split, places in task.places.items() if names else ():
        for example, place in zip(task.splits[split], places, strict=True):
            for name in names_in(example.label):
                if name in names:
                    first[name] = min(first.get(name, place), place)
    return {name: f"{first[name]}: " if name in first else "" for name in names}


def warn_of_misspellings(task: Task) -> None:
    """Names the classes that are probably misspellings of others."""
    counts = count_names(example.label for part in task.splits.values() for example in part)
    pairs = probably_one(counts) if task.scheme.labels else []
    # Reading has already weighed whether those that fold alike are one.
    pairs = [(common, rare) for common, rare in pairs if folded(common) != folded(rare)]
    where = _first_places(task, {rare for _, rare in pairs[:_MISSPELLINGS_SHOWN]})
    for common, rare in pairs[:_MISSPELLINGS_SHOWN]:
        log.warning(
            "%s'%s' (%d rows) and '%s' (%d) are probably one label. They are kept apart, so "
            "correct the file if they are.",
            where[rare],
            excerpt(rare),
            counts[rare],
            excerpt(common),
            counts[common],
        )
    if len(pairs) > _MISSPELLINGS_SHOWN:
        log.warning("So are %d more pairs of labels.", len(pairs) - _MISSPELLINGS_SHOWN)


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
    warn_of_misspellings(task)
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
