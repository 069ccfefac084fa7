"""Reads rows that are objects: JSON Lines, a JSON array, or an array inside an object.

ijson is faster, but gives no line numbers, and refuses NaN and raw tabs, which real exports hold.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from tlm_jax.read import advice, annotation_tools, columns, files, nested
from tlm_jax.read.columns import Cells, ColumnError, Columns, NumberedRows, NumberedValues
from tlm_jax.read.files import BLOCK_SIZE, TextFile, UnreadableFileError

_USUAL_WRAPPER = "data"
_VALUE_START = re.compile(r"[^\s,\ufeff]|\Z")
_HOLDS_OBJECTS = re.compile(r'"([^"\\]{1,100})"\s*:\s*\[\s*\{')
_LONGEST_NUMBER = 64
# Python's parser also takes what Python's writer emits: NaN, and half a surrogate pair.
_LENIENT = json.JSONDecoder(strict=False)

_JSON_START = re.compile(r'\{\s*("[^"]*"\s*:|$)|\[\s*(\{|$)')
_EXAMPLE_OF_SPACY = re.compile(r'\[\s*".*",\s*\{\s*"entities"')
_PREAMBLE = ("```", "~~~", "//", "/*", "#")


class _NoValueError(UnreadableFileError):
    """The text was read, but no JSON value could be taken from it."""


def _cause(error: json.JSONDecodeError) -> str:
    """Names what a person or a chat program added where the parser stopped, and the remedy."""
    before = error.doc[max(0, error.pos - 200) : error.pos].rstrip()
    rest = error.doc[error.pos : error.pos + 200].lstrip()
    if rest.startswith(("```", "~~~")):
        return "a Markdown code fence. Delete the lines that open and close it"
    if re.match(r",?\s*(//|/\*|#)", rest):
        return "a comment, which JSON does not have. Delete it"
    if re.match(r",\s*([]}]|$)", rest) or (before.endswith(",") and rest.startswith(("}", "]"))):
        return "a trailing comma. Delete each that ends a row, or stands before a closing bracket"
    if rest.startswith(("'", "“")):
        return "a quote that is not a plain double one. Write the rows with json.dumps"
    return ""


def _invalid(path: str, line: int, error: Exception) -> _NoValueError:
    if isinstance(error, RecursionError):
        return _NoValueError(
            f"{path}, line {line}: JSON nested past the limit, which is at least 500."
        )
    if isinstance(error, json.JSONDecodeError) and (cause := _cause(error)):
        return _NoValueError(f"{path}, line {line}: invalid JSON, because of {cause}.")
    reason = getattr(error, "msg", error)
    return _NoValueError(f"{path}, line {line}: truncated or invalid JSON ({reason}).")


class _Scanner:
    """Steps through JSON of any size, holding no more than one value."""

    def __init__(self, blocks: Iterator[str], path: str) -> None:
        self.blocks = blocks
        self.path = path
        self.buffer = ""
        self.at = 0
        self.line = 1

    def _read_on(self) -> bool:
        """Doubles the text that is held, and returns False at the end of the file."""
        held = self.buffer[self.at :]
        if len(held) >= files.MAX_ROW_CHARS:
            raise _NoValueError(str(files.row_too_long(self.path, self.line)))
        growth = min(len(held), files.MAX_ROW_CHARS - len(held))
        self.buffer = held + "".join(itertools.islice(self.blocks, 1 + growth // BLOCK_SIZE))
        self.at = 0
        return len(self.buffer) > len(held)

    def _move_to(self, position: int) -> None:
        self.line += self.buffer.count("\n", self.at, position)
        self.at = position

    def peek(self) -> str:
        """Returns the next character that is no space or comma, or nothing at the end."""
        while True:
            self._move_to(next(_VALUE_START.finditer(self.buffer, self.at)).start())
            # A number that was cut in two would pass for a whole one.
            if len(self.buffer) - self.at > _LONGEST_NUMBER or not self._read_on():
                return self.buffer[self.at : self.at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        if found:
            self.at += 1
        return found

    def value(self) -> Any:
        """Takes the value that starts at the character which was last peeked at."""
        while True:
            try:
                value, end = _LENIENT.raw_decode(self.buffer, self.at)
            except RecursionError as error:
                raise _invalid(self.path, self.line, error) from None
            except ValueError as error:  # the value may go on in the next blocks
                if not self._read_on():
                    raise _invalid(self.path, self.line, error) from None
            else:
                self._move_to(end)
                return value

    def items(self) -> NumberedValues:
        """Yields the items of the array whose bracket was just taken."""
        while not self.take("]"):
            if self.at == len(self.buffer):
                raise _invalid(self.path, self.line, ValueError("the array is not closed"))
            yield self.line, self.value()


def _one_a_line(file: TextFile, keeps_cells: bool) -> NumberedValues:
    loads = json.loads if keeps_cells else orjson.loads  # which rounds an id of over 64 bits
    for number, line in enumerate(file.lines(), 1):
        try:
            value = loads(line)
        except (ValueError, RecursionError):
            if line.isspace():
                continue
            try:
                value = _LENIENT.decode(line.strip())
            except (ValueError, RecursionError) as error:
                raise _invalid(file.path, number, error) from None
        yield number, value


def _in_any_layout(scanner: _Scanner) -> NumberedValues:
    """Yields the items of an array, or objects that follow each other."""
    while scanner.peek():
        if scanner.take("["):
            yield from scanner.items()
        else:
            yield scanner.line, scanner.value()


def _is_array_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _wrapping_key(file: TextFile, wanted: Columns) -> str | None:
    """Returns the key of the rows, if the file is like `{"data": […]}` and is no row itself."""
    ahead = _Scanner(file.peek_blocks(), file.path)
    if ahead.peek() != "{":
        return None
    try:
        first = ahead.value()
    except _NoValueError:  # too long for a row. If it is damaged, reading it will say so
        keys = _HOLDS_OBJECTS.findall(ahead.buffer[: 16 * BLOCK_SIZE])
        return _USUAL_WRAPPER if _USUAL_WRAPPER in keys else next(iter(keys), None)
    if wanted.spans and first.keys() == {"classes", "annotations"}:  # around spaCy's examples
        return "annotations"
    texts = {columns.plain(key) for key, value in first.items() if isinstance(value, str)}
    if texts & {"text", *map(columns.plain, wanted.text.split(","))}:
        return None
    may_be_row = any(map(columns.is_usual_name, texts)) or isinstance(first.get("data"), dict)
    if isinstance(first.get(_USUAL_WRAPPER), list):  # beside it may be a `description` of the whole
        return None if may_be_row and ahead.peek() else _USUAL_WRAPPER
    keys = [key for key, value in first.items() if _is_array_of_objects(value)]
    return keys[0] if keys and not may_be_row and not ahead.peek() else None


def _unwrapped(scanner: _Scanner, key: str) -> NumberedValues:
    while scanner.peek():
        if not scanner.take("{"):
            raise _invalid(scanner.path, scanner.line, ValueError("Expecting an object"))
        while not scanner.take("}"):
            name = scanner.value()
            if not scanner.take(":"):
                raise _invalid(scanner.path, scanner.line, ValueError("Expecting a colon"))
            if scanner.peek() and name == key and scanner.take("["):
                yield from scanner.items()
            elif _is_array_of_objects(scanner.value()) and key != _USUAL_WRAPPER:
                raise UnreadableFileError(
                    f"{scanner.path}: '{key}' and '{name}' could each hold the rows. Save each "
                    "array as a file of its own."
                )


def _counted_if_on_one_line(values: NumberedValues) -> NumberedValues:
    """Numbers the rows from 1 if they share a line, whose number would tell nothing."""
    head = list(itertools.islice(values, 2))
    if len(head) == 2 and head[0][0] == head[1][0]:
        return enumerate((value for _, value in itertools.chain(head, values)), 1)
    return itertools.chain(head, values)


def _values(file: TextFile, wanted: Columns) -> NumberedValues:
    first = file.peek_first_line()
    key = _wrapping_key(file, wanted)
    if key is not None:
        return _counted_if_on_one_line(_unwrapped(_Scanner(file.blocks, file.path), key))
    if first == "{" or (first.startswith("[") and not _EXAMPLE_OF_SPACY.match(first)):
        return _counted_if_on_one_line(_in_any_layout(_Scanner(file.blocks, file.path)))
    return _one_a_line(file, bool(wanted.keep))


def _as_object(value: Any, path: str, line: int) -> dict[str, Any]:
    if value is None:
        return {}
    if isinstance(value, list) and list(map(type, value)) == [str, dict]:  # spaCy's examples
        return value[1] | {"text": value[0]}
    if not isinstance(value, dict | str):
        raise UnreadableFileError(f"{path}, line {line}: a row must be a JSON object.")
    return value if isinstance(value, dict) else {"text": value}


def _names(head: Sequence[dict[str, Any]], wanted: Columns) -> list[str]:
    """Returns the keys in their first spelling, and the dotted paths that were asked for."""
    spellings: dict[str, str] = {}
    for key in dict.fromkeys(key for row in head for key in row):
        spellings.setdefault(columns.plain(key), key)
    asked = [name for name in wanted.named if nested.leads_somewhere(name, head)]
    return list(dict.fromkeys([*spellings.values(), *asked]))


def _choose(
    head: Sequence[dict[str, Any]], wanted: Columns, path: str
) -> dict[str, tuple[str, ...]]:
    def sample() -> list[list[Any]]:
        return [[row.get(name) for name in names] for row in head[: columns.HEAD_ROWS]]

    names = _names(head, wanted)
    try:
        return advice.choose_names(names, sample, wanted, path)
    except ColumnError as error:
        if deeper := ", ".join(map(repr, itertools.islice(nested.paths(head[0]), 20))):
            raise ColumnError(f"{error} A dotted path is a name too: {deeper}.") from None
        raise


def _found_loosely(row: dict[str, Any], keys: Sequence[str]) -> list[Any]:
    cells = [nested.get(row, key) for key in keys]
    lacking = [i for i, key in enumerate(keys) if cells[i] is None and key not in row]
    if lacking:
        respelt = {columns.plain(key): cell for key, cell in row.items()}
        for i in lacking:
            cells[i] = respelt.get(columns.plain(keys[i]))
    return cells


def from_objects(values: NumberedValues, wanted: Columns, path: str) -> Cells:
    """Reads rows from dictionaries, choosing columns among the keys of the first ones.

    A task's are chosen among those of all its rows, since a row with no label may lack the key.
    """

    def rows(keys: list[str]) -> NumberedRows:
        for line, value in itertools.chain(head, values):
            try:
                cells = [value[key] for key in keys]
            except (KeyError, TypeError):
                cells = _found_loosely(_as_object(value, path, line), keys)
            yield line, cells

    head_rows = None if wanted.reads_labels else columns.HEAD_ROWS
    head = list(itertools.islice(values, head_rows))
    if not head:
        return Cells({}, iter(()))
    if annotation_tools.is_label_studio(head[0][1]):
        tasks = itertools.chain(head, values)
        values, wanted = annotation_tools.flatten_label_studio(head[0][1], tasks, wanted, path)
        head = list(itertools.islice(values, head_rows))
    chosen = _choose([_as_object(value, path, line) for line, value in head], wanted, path)
    return Cells(chosen, rows(columns.in_row_order(chosen)))


def is_json(file: TextFile) -> bool:
    """Returns whether the file is JSON, even below a code fence or a comment, which is refused."""
    first = file.peek_first_line()
    if not first.startswith(_PREAMBLE):
        return bool(_JSON_START.match(first))
    lines = map(str.strip, itertools.islice(file.peek_lines(), columns.HEAD_ROWS))
    rest = [line for line in lines if line and not line.startswith(_PREAMBLE)]
    # A page of Markdown may open with an example in JSON, but goes on in prose.
    return bool(rest and _JSON_START.match(rest[0])) and all(line[0] in '{}[]"' for line in rest)


def read(file: TextFile, wanted: Columns) -> Cells:
    return from_objects(_values(file, wanted), wanted, file.path)
