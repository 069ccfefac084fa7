"""Which labels stand for no label, and which only look as if they did."""

import collections
from collections.abc import Collection, Mapping

from tlm_jax.config.schema import TaskOptions
from tlm_jax.io.progress import log
from tlm_jax.kinds import Regression
from tlm_jax.kinds.label_names import as_number
from tlm_jax.tasks import labels

EMPTY_LIST = "[]"

_DASHES = {"-", "--", "---", "\u2013", "\u2014", "\u2212"}
# Nobody gives a class these names. The last is the folder of IMDB's unlabelled reviews.
_PLACEHOLDERS = {"#n/a", "<na>", "\\n", "unlabeled", "unlabelled", "unsup"}
_NOT_AVAILABLE = {"na", "n/a", "n.a.", "n.a", "nan", "null", "none", "nil", "missing", "?", "."}
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#null!", "#name?", "#na"}
_SUSPECTS = {"-1"} | _DASHES | _PLACEHOLDERS | _NOT_AVAILABLE | _SPREADSHEET_ERRORS


def given(options: TaskOptions) -> set[str]:
    """The names in `task.missing_labels`, in lower case."""
    if options.missing_labels == "auto":
        return set()
    return {labels.name_of(name).casefold() for name in options.missing_labels.split(",")} - {""}


def are_targets(counts: Mapping[str, int]) -> bool:
    """Whether they are a regression's but for a few words, however many rows have those."""
    numeric = {name: count for name, count in counts.items() if any(map(str.isdigit, name))}
    rows = list(collections.Counter(numeric).elements())
    return len(numeric) > len(counts) / 2 and Regression.recognises(rows)


def _is_class(name: str, others: Collection[str], among_numbers: bool) -> bool:
    """Whether a suspect is a class, beside the names that are not suspected."""
    if len(others) < 2:  # without it there would be nothing to tell apart
        return True
    if name == "-1":
        on_a_scale = any((as_number(other) or 0) < 0 for other in others)
        return on_a_scale or all(other in ("0", "1") for other in others)
    if name in _DASHES:
        return "+" in others
    return name.casefold() in _NOT_AVAILABLE and not among_numbers


def find(
    counts: Mapping[str, int],
    trained: Collection[str],
    classes: Collection[str],
    options: TaskOptions,
) -> set[str]:
    """Those of a task's names that stand for no label.

    Args:
        counts: the rows that have each name, over all splits.
        trained: the names in train.
        classes: those that are known to be classes, from the file or from a model.
        options: the user's word in `missing_labels` outranks everything.
    """
    if not options.finds_missing_labels:
        named = given(options)
        return {name for name in counts if name.casefold() in named}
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
    among_numbers |= are_targets(others)
    missing = set()
    # The likeliest to be a class come first, as each that is one counts for the next.
    suspects.sort(key=lambda n: (n != "-1", n.casefold() not in _NOT_AVAILABLE, -counts[n], n))
    for name in suspects:
        only_held_out = name == "-1" and name not in trained and len(others) <= 2
        if only_held_out or not _is_class(name, others, among_numbers):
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
    return missing
