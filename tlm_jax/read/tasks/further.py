"""Reads a file of `task.more`, which is laid out as `suggest` writes it, or as train is."""

import dataclasses
import itertools
from collections.abc import Mapping

from tlm_jax.config.schema import TaskOptions
from tlm_jax.read.columns import ColumnError
from tlm_jax.read.files import File
from tlm_jax.read.tasks import row_facts, rows
from tlm_jax.read.tasks.rows import FileRows
from tlm_jax.store.escaping import from_csv_cell


def _unescaped(part: FileRows) -> FileRows:
    """`suggest` keeps a spreadsheet from running a cell such as `@bob`, which is undone here."""
    part.texts = list(map(from_csv_cell, part.texts))
    part.pairs = [pair and from_csv_cell(pair) for pair in part.pairs]
    part.cells = {role: list(map(from_csv_cell, cells)) for role, cells in part.cells.items()}
    part.relabel(lambda label: from_csv_cell(label) if isinstance(label, str) else label)
    return part


def read(file: File, of_train: Mapping[str, str], options: TaskOptions) -> FileRows:
    """Its rows may do without weights. `of_train` has the columns that train was read from."""
    by_name = dataclasses.replace(options, text_column="", label_column="", encoding="", sheet="")
    by_name = dataclasses.replace(by_name, pair_column="" if "pair" in of_train else "none")
    roles = row_facts.columns_in(options)
    unweighted = {role: name for role, name in roles.items() if role != row_facts.WEIGHT}
    errors = []
    for way, its_roles in itertools.product((by_name, options), (roles, unweighted)):
        try:
            wanted = rows.columns_of(way, "required", of_train)
            return _unescaped(rows.of_table(file, wanted, way, its_roles))
        except ColumnError as error:
            errors.append(error)
    raise errors[1]
