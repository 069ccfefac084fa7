"""The `ConfigDict` that users edit, and its way to and from `Settings`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings

_NOTES = "_tlm_notes"  # in `__dict__`, as `ConfigDict` takes any other attribute for a key


class _TrackedConfig(ConfigDict):
    """Notes the name of its recipe, and the keys that nobody has assigned since."""

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        recipe, untouched = _notes(self)
        self.__dict__[_NOTES] = recipe, untouched - {key}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__[_NOTES] = state[_NOTES]

    def __eq__(self, other: object) -> bool:
        if type(other) is ConfigDict:
            return ConfigDict.__eq__(other, self)
        return super().__eq__(other)


def _notes(config: Any) -> tuple[str, frozenset[str]]:
    """In a plain `ConfigDict` or a dictionary, every key counts as assigned."""
    return getattr(config, "__dict__", {}).get(_NOTES, (Settings.recipe, frozenset()))


def _section(values: Mapping[str, Any], settings: Settings, prefix: str) -> ConfigDict:
    # `as_settings` checks types, so a key may be given a Path, or a list in place of one path.
    config = _TrackedConfig(type_safe=False)
    for name, value in values.items():
        if isinstance(value, dict):
            config[name] = _section(value, settings, f"{name}.")
        elif isinstance(value, list):
            config[name] = tuple(value) if len(value) > 1 else "".join(value)
        else:
            config[name] = value
    untouched = frozenset(name for name in values if prefix + name not in settings.given)
    config.__dict__[_NOTES] = settings.recipe, untouched
    return config


def as_config(settings: Settings) -> ConfigDict:
    """Returns a config that is locked against new keys."""
    values = {name: v for name, v in checking.values_of(settings).items() if name in checking.KEYS}
    return _section(checking.nested(values), settings, "").lock()


def _assigned(config: ConfigDict | dict[str, Any], prefix: str = "") -> dict[str, Any]:
    _, untouched = _notes(config)
    assigned: dict[str, Any] = {}
    for name, value in config.items():
        if name not in untouched:  # a section that was assigned gives all of its keys
            assigned |= checking.flatten({name: value}, prefix)
        elif isinstance(value, ConfigDict):
            assigned |= _assigned(value, f"{prefix}{name}.")
    return assigned


def as_settings(config: ConfigDict | dict[str, Any]) -> Settings:
    """Checks each key alone, and not yet against the others, as a folder may still change some."""
    settings = dataclasses.replace(Settings(), recipe=_notes(config)[0])
    settings = checking.with_values(settings, checking.flatten(config))
    return checking.giving(settings, _assigned(config))
