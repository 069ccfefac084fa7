"""Follows dotted paths into nested rows: `meta.topic`, `answers.0.text` or `answers[0].text`."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_DEEPEST_LISTED = 4


@functools.lru_cache(maxsize=1024)
def steps(path: str) -> tuple[str, ...]:
    return tuple(step for step in re.split(r"[.\[\]]", path) if step)


def _follow(value: Any, route: Sequence[str]) -> Any:
    for done, step in enumerate(route):
        if isinstance(value, dict):
            value = value.get(step)
        elif not isinstance(value, list):
            return None
        elif step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        else:  # a name after a list is looked up in each of its items
            gathered: list[Any] = []
            for item in value:
                found = _follow(item, route[done:]) if isinstance(item, dict) else None
                gathered += found if isinstance(found, list) else [found]
            return [found for found in gathered if found is not None]
    return value


def get(row: Mapping[str, Any], path: str) -> Any:
    """Returns the value at the path, or None. A key with dots outranks a path spelt alike."""
    if path in row:
        return row[path]
    return _follow(row, steps(path)) if steps(path) else None


def leads_somewhere(path: str, rows: Sequence[Mapping[str, Any]]) -> bool:
    return any(get(row, path) not in (None, []) for row in rows)


def paths(value: Any, route: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields the paths to the values that lie below a row's own keys, to suggest in a message."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict) and len(route) < _DEEPEST_LISTED:
        for key, inner in value.items():
            yield from paths(inner, (*route, key))
    elif len(route) > 1:
        yield ".".join(route)
