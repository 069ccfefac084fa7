"""Tells the labels that stand for no label from those that only look so, and drops their rows."""

import collections
import shlex
from collections.abc import Collection, Mapping, Sequence

from tlm_jax.config.schema import TaskOptions
from tlm_jax.kinds import Regression
from tlm_jax.kinds.label_names import Label, as_number, count_names, names_in
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.read.tasks import labels, number_labels, rows
from tlm_jax.read.tasks.rows import BySplit, FileRows, all_parts, distinct_in, labels_in
from tlm_jax.store.progress import log

EMPTY_LIST = "[]"

_DASHES = {"-", "--", "---", "\u2013", "\u2014", "\u2212"}
# Nobody gives a class these names. The last is the folder of IMDB's unlabelled reviews.
_PLACEHOLDERS = {"#n/a", "<na>", "\\n", "unlabeled", "unlabelled", "unsup"}
_NOT_AVAILABLE = {"na", "n/a", "n.a.", "n.a", "nan", "null", "none", "nil", "missing", "?", "."}
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?", "#na"}
_SUSPECTS = {"-1"} | _DASHES | _PLACEHOLDERS | _NOT_AVAILABLE | _SPREADSHEET_ERRORS
_WORDS = {"none", "nil", "missing"}  # these name a class of any size
_FEW_ROWS = 0.05
_FEW_ROWS_OF_A_SCALE = 0.02  # -1, 0 and 1 is so usual a scale that it takes less to be a class
_FLAG = "--missing_labels (task.missing_labels in a config)"
_WORDS_SHOWN = 5
_FAR_DEVIATIONS = 6


def _choice(doubtful: Collection[str], certain: Collection[str]) -> str:
    """Returns the advice for dropping the rows of `doubtful` names, and for keeping them.

    The flag replaces what was found, so the advice repeats the `certain` names.
    """

    def flag(names: Collection[str]) -> str:
        listed = ",".join(name.replace(",", ".") for name in sorted(names))
        return f"--missing_labels={shlex.quote(listed) if listed else ''}"

    return (
        f"To leave those rows out, pass {flag([*doubtful, *certain])} (task.missing_labels in a "
        f"config). To keep them, pass {flag(certain)}" + ("" if certain else " with no value.")
    )


def _is_rare(count: int, others: Mapping[str, int], share: float) -> bool:
    """Returns whether `count` rows are too few to be taken for a class beside the others."""
    total = sum(others.values())
    return count <= max(1, share * (total + count)) and 2 * count * len(others) < total


def _is_minus_one_a_class(count: int, others: Mapping[str, int]) -> bool | None:
    """Returns whether -1 is a class beside the others, or None if that cannot be told."""
    if any((as_number(other) or 0) < 0 for other in others):
        return True
    if others.keys() == {"0", "1"}:
        return None if _is_rare(count, others, _FEW_ROWS_OF_A_SCALE) else True
    if all(map(str.isdecimal, others)) and not _is_rare(count, others, _FEW_ROWS):
        return None
    return False


def _is_class(name: str, count: int, others: Mapping[str, int], among_numbers: bool) -> bool | None:
    """Returns whether a suspect is a class beside the other names, or None if that is in doubt."""
    if len(others) < 2:  # without it there would be nothing to tell apart
        return True
    if name == "-1":
        return _is_minus_one_a_class(count, others)
    if name in _DASHES:
        return "+" in others
    if among_numbers or name.casefold() not in _NOT_AVAILABLE:
        return False
    # Among the codes of countries, `NA` is Namibia.
    is_a_code = name.isalpha() and sum(len(o) == len(name) for o in others) > len(others) / 2
    return name.casefold() in _WORDS or is_a_code or not _is_rare(count, others, _FEW_ROWS)


def _find(
    parts: Sequence[FileRows],
    counts: Mapping[str, int],
    trained: Collection[str],
    classes: Collection[str],
    options: TaskOptions,
) -> set[str]:
    """Returns those of a task's names that stand for no label.

    Args:
        parts: the files of all splits.
        counts: the rows that have each name, over all splits.
        trained: the names in train.
        classes: those that are known to be classes, from the file or from a model.
        options: the user's word in `missing_labels` outranks everything.

    Raises:
        TlmError: if -1 could as well be a class.
    """
    if not options.finds_missing_labels:
        named = rows.named_missing(options)
        return {name for name in counts if name.casefold().replace(",", ".") in named}
    known = {name.casefold() for name in classes}
    suspects = [name for name in counts if name.casefold() in _SUSPECTS]
    suspects = [name for name in suspects if name.casefold() not in known]
    if not suspects:
        return set()
    others = collections.Counter(dict.fromkeys(classes, 1) | dict(counts))
    for name in suspects:
        del others[name]
    among_numbers = all(as_number(name) is not None or name in ("true", "false") for name in others)
    among_numbers &= len(others) + ("-1" in suspects) > 1
    among_numbers |= number_labels.are_targets(others)
    missing = set()
    doubtful = ""
    # The likeliest to be a class come first, as each that is one counts for the next.
    suspects.sort(key=lambda n: (n != "-1", n.casefold() not in _NOT_AVAILABLE, -counts[n], n))
    for name in suspects:
        only_held_out = name == "-1" and name not in trained
        only_held_out &= not any((as_number(other) or 0) < 0 for other in others)
        is_class = not only_held_out and _is_class(name, counts[name], others, among_numbers)
        if is_class is None:
            doubtful = name
            continue
        if not is_class:
            missing.add(name)
            continue
        is_in_doubt = name != "-1" or len(others) == 2
        others[name] = counts[name]
        if is_in_doubt:
            log.info(
                "'%s' is taken for a class, in %d rows. If it means no label, pass "
                "--missing_labels=%s (task.missing_labels in a config).",
                name,
                counts[name],
                name,
            )
    if doubtful:
        doubt = f"{doubtful}, in {counts[doubtful]:,} rows, could be a class or stand for no label."
        raise rows.error_at(parts, doubtful, f"{doubt} {_choice([doubtful], missing)}")
    return missing


def _drop(parts: Sequence[FileRows], gone: set[Label], advice: str, may_lack: bool) -> None:
    """Leaves out the rows whose labels are `gone`.

    If the split may lack labels and has no others, its rows stay, to be given predictions.
    """
    distinct = distinct_in(parts)
    if distinct.isdisjoint(gone):
        return
    for part in parts:
        if may_lack and distinct <= gone:
            part.labels = [None] * len(part.labels)
        else:
            part.keep([label not in gone for label in part.labels], "label", advice)
            part.check_not_empty(f"a text and a label. {advice}".rstrip("."))


def leave_out(
    by_split: BySplit, options: TaskOptions, classes: Sequence[str], model: Scheme | None
) -> set[str]:
    """Leaves out the rows whose labels stand for no label, and returns those labels' names."""
    parts = all_parts(by_split)
    counts = count_names(labels_in(parts))
    trained = set(classes if model else count_names(distinct_in(by_split["train"])))
    if "-1" not in trained and distinct_in(by_split.get("test", ())) == {"-1"}:
        _drop(by_split["test"], {"-1"}, "", may_lack=True)  # the hub's "withheld"
    names = _find(parts, counts, trained or counts.keys(), classes, options)
    if not names:
        return names
    gone = {label for label in distinct_in(parts) if label and names.issuperset(names_in(label))}
    advice = f"{', '.join(map(repr, sorted(names)))} is taken for no label: {_FLAG} changes that."
    for split, its_parts in by_split.items():
        _drop(its_parts, gone, advice, may_lack=split == "test")
    for part in parts:
        part.relabel(lambda x: x if isinstance(x, str) else tuple(n for n in x if n not in names))
    return names


def check_strays(
    parts: Sequence[FileRows],
    kind: type[Scheme],
    model: Scheme | None,
    left_out: set[str],
    options: TaskOptions,
) -> None:
    """Refuses a number that lies far from the rest, unless the user has named the missing labels.

    One -999 or one total outweighs all other targets, and only the user knows if it is real.
    """
    counts = count_names(labels_in(parts))
    words = set(map(str, kind.faults(list(counts))))
    usable = {name: count for name, count in counts.items() if name not in words}
    strays = number_labels.strays(usable, are_targets=kind is Regression)
    if model and model.labels:
        strays = [name for name in strays if name not in model.labels]
    elif model:
        reach = _FAR_DEVIATIONS * model.deviation
        strays = [name for name in strays if abs((as_number(name) or 0) - model.mean) > reach]
    if not strays:
        return
    count = sum(counts[name] for name in strays)
    doubt = f"the label {' or '.join(strays)}, in {count:,} rows, lies apart from all the others"
    if options.finds_missing_labels:
        advice = _choice(strays, left_out | set(sorted(words)[:_WORDS_SHOWN]))
        message = f"{doubt}, as a total or a code for no label would. {advice}"
        raise rows.error_at(parts, strays[0], message)
    log.warning("%s: %s. It is kept, as %s does not name it.", parts[0].path, doubt, _FLAG)


def settle_empty_lists(by_split: BySplit, kind: type[Scheme], options: TaskOptions) -> None:
    """Keeps the rows with an empty list as examples of no class, or drops them as unlabelled."""
    parts = all_parts(by_split)
    if kind.takes_lists and EMPTY_LIST not in rows.named_missing(options):
        if options.finds_missing_labels and distinct_in(by_split.get("test", ())) == {()}:
            _drop(by_split["test"], {()}, "", may_lack=True)
        if count := sum(part.labels.count(()) for part in parts):
            log.warning(
                "%d rows have an empty list of labels, and are kept as examples of no class. If "
                "they are unlabelled, --missing_labels='[]' leaves them out.",
                count,
            )
        return
    for split, its_parts in by_split.items():
        _drop(its_parts, {()}, "Their list of labels is empty.", may_lack=split == "test")
    if not kind.takes_lists:
        for part in parts:
            part.relabel(lambda label: labels.one_or_several(names_in(label)))
