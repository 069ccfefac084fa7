"""The values of a JSON Lines file or of a JSON array, one at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from tlm_jax.data import files
from tlm_jax.data.decoding import Text
from tlm_jax.data.files import UnreadableFileError

Values = Iterator[tuple[int, Any]]  # each value's first line, and the value

MAX_NESTING = 500
PIECE_CHARS = 1 << 16
_BETWEEN = re.compile(r"[\s,]*")
# Python's parser also takes what Python's writer emits: NaN, and half a surrogate pair.
_LENIENT = json.JSONDecoder(strict=False)


def _invalid(path: str, line: int, error: Exception) -> UnreadableFileError:
    if isinstance(error, RecursionError):
        return UnreadableFileError(
            f"{path}, line {line}: JSON nested past the limit, which is at least {MAX_NESTING}."
        )
    reason = getattr(error, "msg", error)
    return UnreadableFileError(f"{path}, line {line}: truncated or invalid JSON ({reason}).")


def from_lines(text: Text, start: str, first: int) -> Values:
    for number, line in enumerate(text.lines(start, first), first):
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError:
            if not (line := line.strip()):
                continue
            try:
                value = _LENIENT.decode(line)
            except (ValueError, RecursionError) as error:
                raise _invalid(text.path, number, error) from None
        yield number, value


def from_stream(text: Text, start: str, line: int) -> Values:
    """The items of an array, or objects that follow each other, however they are laid out."""
    buffer = start.lstrip()
    in_array = buffer.startswith("[")
    at, ended = int(in_array), False

    def read_more() -> None:
        nonlocal buffer, at, ended
        pieces, held = [buffer[at:]], len(buffer) - at
        wanted = min(max(PIECE_CHARS, held), files.MAX_ROW_CHARS - held)
        if wanted <= 0:
            raise files.row_too_long(text.path, line)
        while wanted > 0 and not ended:
            pieces.append(text.piece(line, PIECE_CHARS))
            wanted -= len(pieces[-1])
            ended = not pieces[-1]
        buffer, at = "".join(pieces), 0

    while True:
        gap = _BETWEEN.match(buffer, at)[0]  # type: ignore[index]
        at, line = at + len(gap), line + gap.count("\n")
        if at == len(buffer) and ended:
            if in_array:
                raise _invalid(text.path, line, ValueError("the array is not closed"))
            return
        if buffer[at : at + 1] == ("]" if in_array else "["):
            at, in_array = at + 1, not in_array
            continue
        try:
            value, end = _LENIENT.raw_decode(buffer, at)
        except RecursionError as error:
            raise _invalid(text.path, line, error) from None
        except ValueError as error:
            if ended:
                raise _invalid(text.path, line, error) from None
            read_more()
            continue
        yield line, value
        at, line = end, line + buffer.count("\n", at, end)
