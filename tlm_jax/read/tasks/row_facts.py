"""What a file may say of a training row beside its label: its group, its date and its weight."""

import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.kinds.label_names import as_number
from tlm_jax.read.tasks import dates, known
from tlm_jax.read.tasks.rows import FileRows
from tlm_jax.store.progress import excerpt, log

GROUP, DATE, WEIGHT = "group", "date", "weight"

RowFacts = dict[str, np.ndarray]  # by role, a number for each row of a split


def columns_in(options: TaskOptions) -> dict[str, str]:
    """Returns the name of the column of each role that has one."""
    names = {GROUP: options.group_column, DATE: options.date_column, WEIGHT: options.weight_column}
    return {role: name for role, name in names.items() if name}


def taken(facts: RowFacts, rows: np.ndarray) -> RowFacts:
    return {role: values[rows] for role, values in facts.items()}


def _groups(cells: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """Returns a hash of each name, whatever its case. A row with none goes by its text."""
    names = (re.sub(r"^(\d+)\.0$", r"\1", cell) for cell in cells)  # pandas gives ids a point
    return known.hashes_of(name or ("", text) for name, text in zip(names, texts, strict=True))


def _weights(cells: Sequence[str], where: Callable[[str], str]) -> np.ndarray:
    values = {}
    for cell in dict.fromkeys(cells):
        value = values[cell] = as_number(cell) if cell else 1.0
        if value is None or not 0 <= value < math.inf:
            raise TlmError(
                f"{where(cell)}: the weight '{excerpt(cell)}' is no number of 0 or more."
            )
    return np.array([values[cell] for cell in cells])


def of(parts: Sequence[FileRows], options: TaskOptions) -> RowFacts:
    """Reads the cells that the training files have kept."""
    places = [place for part in parts for place in part.places]
    facts = {}
    for role in columns_in(options):
        cells = [cell for part in parts for cell in part.cells.get(role, [""] * len(part.texts))]

        def where(cell: str, cells: list[str] = cells) -> str:
            return str(places[cells.index(cell)])

        if not any(cells):
            raise TlmError(f"{parts[0].path} has no cell in the column of --{role}_column.")
        if role == GROUP:
            facts[role] = _groups(cells, [text for part in parts for text in part.texts])
        else:
            facts[role] = (dates.as_times if role == DATE else _weights)(cells, where)
        if role == DATE and (count := cells.count("")):
            log.warning(f"{count:,} rows have no date, and go to train. The first: {where('')}.")
    return facts
