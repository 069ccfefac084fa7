"""Reads and sets the keys of `Settings` by their dotted names, and checks each value."""

import dataclasses
import difflib
import math
import numbers
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from tlm_jax.config.schema import Paths, Settings
from tlm_jax.errors import TlmError
from tlm_jax.store import storage

_BOUNDS = {
    "low": (operator.ge, "at least"),
    "high": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}
TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field, Any]]:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from _walk(value, f"{prefix}{field.name}.")
        elif "doc" in field.metadata:
            yield prefix + field.name, field, value


_FIELDS = {name: field for name, field, _ in _walk(Settings())}
KEYS = {name: field for name, field in _FIELDS.items() if not field.metadata.get("internal")}


def values_of(settings: Settings) -> dict[str, Any]:
    """Returns every value by its dotted key, as JSON holds it."""
    return {name: list(v) if isinstance(v, tuple) else v for name, _, v in _walk(settings)}


def is_binding(name: str) -> bool:
    """Returns whether a run that is continued may not change that key."""
    return name in _FIELDS and not _FIELDS[name].metadata.get("free")


def is_remembered(name: str) -> bool:
    """Returns whether a continued run takes that key from its folder, unless it is given."""
    return is_binding(name) or (name in _FIELDS and "remembered" in _FIELDS[name].metadata)


def is_open(name: str, value: Any) -> bool:
    """Returns whether that value leaves the key for the job to choose."""
    rules = _FIELDS[name].metadata
    return "open" in rules and value == rules["open"]


def remembered_values(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in values_of(settings).items() if is_remembered(name)}


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns values by dotted key as nested sections."""
    sections: dict[str, Any] = {}
    for name, value in values.items():
        section, _, leaf = name.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[leaf] = value
    return sections


def flatten(config: ConfigDict | dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested sections as values by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def unknown_key(name: str) -> TlmError:
    close = difflib.get_close_matches(name, KEYS, n=1)
    hint = f"Did you mean {close[0]}?" if close else "docs/config.md lists the keys."
    return TlmError(f"There is no config key {name}. {hint}")


def as_paths(value: Any) -> Paths:
    """Reads one path, several that are separated by commas, or a sequence of them."""
    if value is None:
        return ()
    if not isinstance(value, str | os.PathLike):
        return tuple(path for item in value for path in as_paths(item))
    text = os.fspath(value)
    if "," in text and os.path.exists(storage.resolve(text)):
        return (text,)
    return tuple(part.strip() for part in text.split(",") if part.strip())


def _number(value: Any, whole: bool) -> int | float:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(value)
    number = float(value)
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise ValueError(value)
    return int(number) if whole else number


def _convert(name: str, value: Any) -> Any:
    field = _FIELDS[name]
    if field.type in (int | None, float | None) and str(value).lower() in ("none", ""):
        return None
    whole = field.type in (int, int | None)
    wanted = "a whole number" if whole else "a finite number"
    try:
        if field.type == Paths:
            wanted = "text, or a list of texts"
            return as_paths(value)
        if field.type is bool:
            wanted = "true or false"
            return TRUTH[str(value).lower()]
        if field.type is str:
            wanted = "text"
            return str(value) if isinstance(value, int) else os.fspath(value or "")
        return _number(value, whole)
    except (KeyError, TypeError, ValueError):
        raise TlmError(f"{name} must be {wanted}, not {value!r}.") from None


def checked(name: str, value: Any) -> Any:
    """Returns the value in its key's type. Text is parsed, as it comes from a flag."""
    if name not in _FIELDS:
        raise unknown_key(name)
    value = _convert(name, value)
    rules = _FIELDS[name].metadata
    if value is None:
        return None
    if "choices" in rules:
        items = value if isinstance(value, tuple) else (value,)
        for item in items or ("",):
            if item not in rules["choices"]:
                choices = ", ".join(map(str, rules["choices"]))
                raise TlmError(f"{name} must be one of {choices}: not {item!r}.")
    for rule, (holds, words) in _BOUNDS.items():
        if rule in rules and not holds(value, rules[rule]):
            raise TlmError(f"{name} must be {words} {rules[rule]}, not {value}.")
    return value


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Returns the settings with those dotted keys set, each of which is checked alone."""
    for name, value in values.items():
        value = checked(name, value)
        section, _, leaf = name.rpartition(".")
        if section:
            value = dataclasses.replace(getattr(settings, section), **{leaf: value})
        settings = dataclasses.replace(settings, **{section or leaf: value})
    return settings


def giving(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Returns the settings with those keys set by the user."""
    if unknown := values.keys() - KEYS.keys():
        raise unknown_key(min(unknown))
    given = {name: checked(name, value) for name, value in values.items()}
    return dataclasses.replace(with_values(settings, given), given={**settings.given, **given})


def of_arguments(values: Mapping[str, Any], settings: Settings | None = None) -> Settings:
    """Like `giving`, for a function's arguments, of which one that is None was not given."""
    return giving(settings or Settings(), {k: v for k, v in values.items() if v is not None})
