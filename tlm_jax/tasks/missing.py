"""Which labels stand for no label, and which only look as if they did."""

import collections
import shlex
from collections.abc import Collection, Mapping

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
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
_WORDS = {"none", "nil", "missing"}  # these name a class of any size
_FEW_ROWS = 0.05
_FEW_ROWS_OF_A_SCALE = 0.02  # -1, 0 and 1 is so usual a scale that it takes less to be a class


class DoubtError(TlmError):
    """A label that may be a class, or stand for none. The message lacks the place."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def choice(doubtful: Collection[str], certain: Collection[str]) -> str:
    """Advice for both ways. The flag replaces what was found, so it repeats the `certain` names."""

    def flag(names: Collection[str]) -> str:
        listed = ",".join(name.replace(",", ".") for name in sorted(names))
        return f"--missing_labels={shlex.quote(listed) if listed else ''}"

    return (
        f"To leave those rows out, pass {flag([*doubtful, *certain])} (task.missing_labels in a "
        f"config). To keep them, pass {flag(certain)}" + ("" if certain else " with no value.")
    )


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


def _is_rare(count: int, others: Mapping[str, int], share: float) -> bool:
    """Whether so many rows are too few to be taken for a class beside the others."""
    rows = sum(others.values())
    return count <= max(1, share * (rows + count)) and 2 * count * len(others) < rows


def _is_minus_one_a_class(count: int, others: Mapping[str, int]) -> bool | None:
    """None if it cannot be told."""
    if any((as_number(other) or 0) < 0 for other in others):
        return True
    if others.keys() == {"0", "1"}:
        return None if _is_rare(count, others, _FEW_ROWS_OF_A_SCALE) else True
    if all(map(str.isdecimal, others)) and not _is_rare(count, others, _FEW_ROWS):
        return None
    return False


def _is_class(name: str, count: int, others: Mapping[str, int], among_numbers: bool) -> bool | None:
    """Whether a suspect is a class, beside the names that are not suspected, or None in doubt."""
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

    Raises:
        DoubtError: if -1 could as well be a class.
    """
    if not options.finds_missing_labels:
        named = given(options)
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
    among_numbers |= are_targets(others)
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
        raise DoubtError(doubtful, f"{doubt} {choice([doubtful], missing)}")
    return missing
