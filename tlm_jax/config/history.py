"""What older folders leave unsaid: the defaults of the first release, and keys added since."""

import dataclasses
import functools
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from tlm_jax.config import checking
from tlm_jax.config.schema import STAGE_NAMES, Settings


@functools.cache
def first_recipes() -> dict[str, dict[str, Any]]:
    """The value of every key, in each shipped config of the first release."""
    text = resources.files(__package__).joinpath("first_release.toml").read_text("utf-8")
    tables = {name: checking.flatten(table) for name, table in tomllib.loads(text).items()}
    return {
        name: {key: checking.checked(key, v) for key, v in (tables["default"] | table).items()}
        for name, table in tables.items()
    }


def _added_stages() -> list[str]:
    return [name for name in STAGE_NAMES if f"{name}.steps" not in first_recipes()["default"]]


def added_keys() -> dict[str, Any]:
    """The remembered keys added since, each with the value that a folder which lacks it had.

    A stage that was added had no steps, so its other keys did not matter.
    """
    added = {}
    for name, field in checking.KEYS.items():
        section, _, leaf = name.rpartition(".")
        if section in _added_stages():
            added[name] = 0 if leaf == "steps" else field.default
        elif checking.is_remembered(name) and name not in first_recipes()["default"]:
            assert "before" in field.metadata, f"The new key {name} needs a `before` value."
            added[name] = field.metadata["before"]
    return added


def naming_values(settings: Settings) -> dict[str, Any]:
    """The nested values that a sweep hashes into its folders' names, which no new key may change.

    So a key added since the first release counts only where it does something new.
    """
    values = dataclasses.asdict(settings)
    before = added_keys()
    for name, value in checking.values_of(settings).items():
        section, _, leaf = name.rpartition(".")
        if section in _added_stages():
            counts = settings.stages[section].steps > 0
        else:
            counts = name in first_recipes()["default"] or value != before.get(name, value)
        if not counts:
            del values.get(section, values)[leaf]
    return {name: value for name, value in values.items() if value != {}}


def likeliest_recipe(stored: Mapping[str, Any], named: str) -> str:
    """The recipe of the first release that most of the values fit. In a tie it is `named`."""
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}

    def fit(recipe: str) -> tuple[int, bool]:
        defaults = first_recipes()[recipe]
        return sum(defaults.get(name) == value for name, value in values.items()), recipe == named

    return max(first_recipes(), key=fit)
