"""The texts of the files that a model is run over, and the cells that travel beside them."""

import collections
import dataclasses
import datetime
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tlm_jax.config import schema
from tlm_jax.errors import TlmError
from tlm_jax.model.model import Model
from tlm_jax.read import tables
from tlm_jax.read.columns import Columns
from tlm_jax.read.files import File
from tlm_jax.read.tasks.rows import columns_of
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.store.progress import log


def reading_options(model: Model, options: schema.TaskOptions) -> schema.TaskOptions:
    """A second text is read only for a model that was trained on pairs."""
    both = f"{options.text_column},{options.pair_column}"
    if model.origin.columns.get("text") == both:  # training read a title and a body as one text
        return dataclasses.replace(options, text_column=both, pair_column="none")
    if model.may_take_pairs or options.pair_column:
        return options
    return dataclasses.replace(options, pair_column="none")


def _as_json(cell: Any) -> Any:
    """What JSON cannot hold becomes text."""
    if isinstance(cell, str):
        return cell.encode(errors="replace").decode()  # half of an emoji
    if isinstance(cell, dict):
        return {str(key): _as_json(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return [_as_json(value) for value in cell]
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    if cell is None or cell != cell:
        return None
    if isinstance(cell, float) or (isinstance(cell, int) and -(2**63) <= cell < 2**64):
        return cell
    return str(cell)


class InputFiles:
    """`keep` names columns, with commas."""

    def __init__(
        self, found: Sequence[File], model: Model, options: schema.TaskOptions, keep: str = ""
    ) -> None:
        self._found = found
        self._model = model
        self._options = options
        self._keep = tuple(dict.fromkeys(filter(None, map(str.strip, keep.split(",")))))
        self._kept: collections.deque[list[Any]] = collections.deque()

    def kept_names(self, is_ours: Callable[[str], bool]) -> list[str]:
        """Returns their names in the output, which has columns of its own."""
        names = []
        for given in self._keep:
            name = given
            while is_ours(name) or (name != given and name in self._keep):
                name = f"input_{name}"
            if name != given:
                log.warning("The output has its own '%s', so yours is kept as '%s'.", given, name)
            names.append(name)
        return names

    def next_kept(self) -> list[Any]:
        """Returns the kept cells of each of `texts` in turn, which a model reads ahead."""
        return self._kept.popleft() if self._keep else []

    def _wanted(self) -> Columns:
        hints = self._model.origin.columns
        wanted = columns_of(reading_options(self._model, self._options), "ignored", hints)
        found = self._found
        are_documents = len(found) > 1 and all(tables.is_plain_text(file.name) for file in found)
        if hints.get("text") == tables.EACH_FILE and are_documents and not wanted.text:
            wanted = dataclasses.replace(wanted, text=tables.EACH_FILE)
        if wanted.text == tables.EACH_FILE:
            message = "Reading each of %d files as one text, in the order of their paths."
            log.info(message, len(found))
        return dataclasses.replace(wanted, keep=self._keep, spans=self._model.marks_spans)

    def _check_columns(self, file: File, table: tables.Table) -> None:
        if self._model.paired and table.columns and "pair" not in table.columns:
            raise TlmError(
                f"{file.path} has no second text, which this model needs: use --pair_column."
            )
        lacking = [name for name in self._keep if name not in ("text", "file")]
        if lacking and table.columns and table.kept is None:
            raise TlmError(
                f"{file.path} is read as plain text, so it has no column '{lacking[0]}' for "
                "--keep, which can then take only text and file."
            )
        read = " and ".join(table.columns.values()) or "nothing"
        if read != tables.EACH_FILE:
            log.info("%s: reading %s.", file.name, read)

    def texts(self, answer: str) -> Iterator[TextOrPair]:
        """`answer` is what a row with no text gets, for the warning."""
        wanted = self._wanted()
        for file in self._found:
            empty_rows = 0
            first_empty_line = 0
            with tables.open_table(file, wanted) as table:
                self._check_columns(file, table)
                kept = table.kept or itertools.repeat(())
                for (line, text, pair, _), cells in zip(table.rows, kept, strict=False):
                    if not text or pair == "":
                        empty_rows += 1
                        first_empty_line = first_empty_line or line
                    if self._keep:
                        plain = (text if name == "text" else file.name for name in self._keep)
                        self._kept.append([_as_json(cell) for cell in cells or plain])
                    yield text if pair is None else (text, pair)
            if empty_rows:
                message = "%s: %d rows have no text and get %s, first line %d."
                log.warning(message, file.name, empty_rows, answer, first_empty_line)
