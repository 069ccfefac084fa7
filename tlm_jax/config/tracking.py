"""A `ConfigDict` that knows which of its keys a user has set."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from ml_collections import ConfigDict

from tlm_jax.config import checking
from tlm_jax.config.request import DEFAULT_RECIPE, Request
from tlm_jax.config.schema import Settings

_NOTES = "_tlm_notes"  # in `__dict__`, as `ConfigDict` takes any other attribute for a key


class TrackedConfig(ConfigDict):
    """Its notes are the name of its recipe, and the keys that still have that recipe's value."""

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        recipe, defaults = _notes(self)
        self.__dict__[_NOTES] = recipe, defaults - {key}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__[_NOTES] = state[_NOTES]

    def __eq__(self, other: object) -> bool:
        if type(other) is ConfigDict:
            return ConfigDict.__eq__(other, self)
        return super().__eq__(other)


def _notes(config: Any) -> tuple[str, frozenset[str]]:
    """In a plain `ConfigDict` or a dictionary, every key counts as set."""
    return getattr(config, "__dict__", {}).get(_NOTES, (DEFAULT_RECIPE, frozenset()))


def _section(values: Mapping[str, Any], given: Collection[str], recipe: str, prefix: str) -> Any:
    # `freeze` checks types, so a key may be given a Path, or a list in place of one path.
    config = TrackedConfig(type_safe=False)
    for name, value in values.items():
        if isinstance(value, dict):
            config[name] = _section(value, given, recipe, f"{prefix}{name}.")
        elif isinstance(value, tuple) and len(value) < 2:
            config[name] = value[0] if value else ""
        else:
            config[name] = value
    config.__dict__[_NOTES] = recipe, frozenset(k for k in values if prefix + k not in given)
    return config


def as_config(request: Request) -> ConfigDict:
    """Locked against new keys."""
    values = dataclasses.asdict(request.settings)
    return _section(values, request.given, request.recipe, "").lock()


def given_keys(config: ConfigDict | dict[str, Any], prefix: str = "") -> frozenset[str]:
    _, defaults = _notes(config)
    given: set[str] = set()
    for name, value in config.items():
        if name not in defaults:  # a section that was assigned gives all of its keys
            given |= set(checking.flatten({name: value}, prefix))
        elif isinstance(value, ConfigDict):
            given |= given_keys(value, f"{prefix}{name}.")
    return frozenset(given)


def recipe_of(config: ConfigDict | dict[str, Any]) -> str:
    return _notes(config)[0]


def as_request(config: ConfigDict | dict[str, Any]) -> Request:
    return Request(
        checking.with_values(Settings(), checking.flatten(config)),
        given_keys(config),
        recipe_of(config),
    )
