"""Labels as people write them, each brought to one spelling."""

import json
import re
from collections.abc import Iterable
from typing import Any

from tlm_jax.errors import TlmError
from tlm_jax.io.progress import log
from tlm_jax.kinds.label_names import Label, count_names
from tlm_jax.readers.tables import clean_text

MAX_LABELS = 10_000
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,99})([.,]0{1,2}|\.0+)?")


def _name(value: Any) -> str:
    text = " ".join(clean_text(value).split())
    if text.lower() in ("true", "false"):
        return text.lower()
    signed = text.replace("\u2212", "-")
    return str(int(re.split("[.,]", signed)[0])) if _WHOLE.fullmatch(signed) else text


def parse(value: Any, separator: str, where: str) -> Label | None:
    """One spelling for `1`, `"1"` and `1.0`. None if the cell is empty."""
    if isinstance(value, str) and value.lstrip().startswith("[") and value.rstrip().endswith("]"):
        try:  # a list, as JSON or Python wrote it into a cell
            value = json.loads(value if '"' in value else value.replace("'", '"'))
        except (ValueError, RecursionError):
            return _name(value)
    elif separator and not isinstance(value, list | dict) and value is not None:
        value = clean_text(value).split(separator)
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise TlmError(f"{where}: a label must be a text, a number, a boolean or a list of those.")
    if isinstance(value, list):
        return tuple(sorted({name for name in map(_name, value) if name}))
    return _name(value) or None


def merged_spellings(labels: Iterable[Label]) -> dict[str, str]:
    """Maps each name to the commonest spelling of those that differ from it only in case."""
    counts = count_names(labels)
    main: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        if main.setdefault(name.casefold(), name) != name:
            log.info("The label '%s' is merged into '%s'.", name, main[name.casefold()])
    return {name: main[name.casefold()] for name in counts}
