"""What older folders leave unsaid: the defaults of the first release, and keys added since."""

import dataclasses
import functools
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings


@functools.cache
def first_recipes() -> dict[str, dict[str, Any]]:
    """The value of every key, in each shipped config of the first release."""
    text = resources.files(__package__).joinpath("first_release.toml").read_text("utf-8")
    tables = {name: checking.flatten(table) for name, table in tomllib.loads(text).items()}
    return {
        name: {key: checking.checked(key, v) for key, v in (tables["default"] | table).items()}
        for name, table in tables.items()
    }


def added_keys() -> dict[str, Any]:
    """The keys added since, each with the value that a folder which lacks it was made with."""
    return {
        name: field.metadata["before"]
        for name, field in checking.KEYS.items()
        if "before" in field.metadata
    }


def naming_values(settings: Settings) -> dict[str, Any]:
    """The nested values that a sweep hashes into its folders' names, which no new key may change.

    So a key added since the first release counts only where it does something new.
    """
    values = dataclasses.asdict(settings)
    before = added_keys()
    for name, value in checking.values_of(settings).items():
        if name not in first_recipes()["default"] and value == before.get(name, value):
            section, _, leaf = name.rpartition(".")
            del values.get(section, values)[leaf]
    return {name: value for name, value in values.items() if value != {}}


def likeliest_recipe(stored: Mapping[str, Any], named: str) -> str:
    """The recipe of the first release that most of the values fit. In a tie it is `named`."""
    values = {name: checking.checked(name, value) for name, value in stored.items()}

    def fit(recipe: str) -> tuple[int, bool]:
        defaults = first_recipes()[recipe]
        return sum(defaults.get(name) == value for name, value in values.items()), recipe == named

    return max(first_recipes(), key=fit)
