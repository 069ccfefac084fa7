"""What a user asked for, and how a folder's stored settings take the place of today's defaults."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tlm_jax.config import checking, history
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.io.progress import log

DEFAULT_RECIPE = "default"
_SIZED = ("selection.top_k", "finetune.learning_rate")  # if unset, a folder stores what we chose
# Only a folder has a claim to the old values of these.
_OF_NO_RECIPE = (
    "task.reader_version",
    "finetune.keep_classes",
    "finetune.calibrate",
    "task.balance_labels",
    "rows.windows",
)


def tell_kept(folder: str, values: Mapping[str, Any]) -> None:
    if values:
        listed = ", ".join(f"{name}={value}" for name, value in values.items())
        log.warning(f"{folder} keeps the settings it was made with: {listed}.")


@dataclasses.dataclass(frozen=True)
class Request:
    """Settings, and where their values came from.

    Attributes:
        given: the keys that the user set. Only those can conflict with a folder's.
        recipe: the shipped config that the other keys are from.
    """

    settings: Settings = dataclasses.field(default_factory=Settings)
    given: frozenset[str] = frozenset()
    recipe: str = DEFAULT_RECIPE

    def giving(self, values: Mapping[str, Any]) -> "Request":
        """With these keys set by the user. A value of None was not given."""
        given = {name: value for name, value in values.items() if value is not None}
        settings = checking.with_values(self.settings, given)
        return Request(settings, self.given | set(given), self.recipe)

    def or_as_released(self) -> "Request":
        """Flags that suited a recipe in the first release still work.

        If they are at odds with its defaults of today, the whole recipe is that release's.
        """
        conflict = next(checking.conflicts(self.settings), None)
        if conflict is None or self.recipe not in history.first_recipes():
            return self
        first = history.first_recipes()[self.recipe] | history.added_keys()
        for name in _OF_NO_RECIPE:
            del first[name]
        open_keys = {name: value for name, value in first.items() if name not in self.given}
        released = checking.with_values(self.settings, open_keys)
        if any(checking.conflicts(released)):
            return self
        log.warning(f"{conflict} So {self.recipe}.py has the defaults of the first release.")
        return dataclasses.replace(self, settings=released)

    def with_defaults(self, defaults: Mapping[str, Any], folder: str) -> "Request":
        """With the defaults that `folder` was made with, in place of today's."""
        kept = {name: value for name, value in defaults.items() if name not in self.given}
        try:
            settings = checking.with_values(self.settings, kept)
        except TlmError as error:
            raise TlmError(f"The settings in {folder} are damaged, or too new. {error}") from error
        today = checking.values_of(self.settings)
        changed = {
            name: value
            for name, value in checking.values_of(settings).items()
            if value != today[name] and not (name in _SIZED and today[name] is None)
        }
        tell_kept(folder, changed)
        return dataclasses.replace(self, settings=settings)

    def remembering(self, stored: Mapping[str, Any], recipe: str, folder: str) -> "Request":
        """For continuing or reusing a folder that was made with these values, by that recipe.

        To name another recipe is to ask for its values, so then nothing is taken from the folder.
        A folder of the first release does not say its recipe.
        """
        open_keys = {name: value for name, value in stored.items() if name not in self.given}
        if (recipe or history.likeliest_recipe(open_keys, self.recipe)) != self.recipe:
            return self
        return self.with_defaults(stored, folder)
