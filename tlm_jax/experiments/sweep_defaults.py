"""`sweep.json`: the defaults that a sweep's workdir was begun with.

Its folders are named after their settings, so under other defaults none would be found again.
"""

import re
from typing import Any

from tlm_jax.config import checking, history, loading
from tlm_jax.config.request import DEFAULT_RECIPE, Request
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.io import checksums, privacy, storage
from tlm_jax.pipeline import remembering

FILE = "sweep.json"
_VERSION = 1
_OURS = (FILE, "data/*/manifest.json", "runs/*/*/manifest.json")
_OUR_FOLDER = re.compile(r"(\w+-)?[0-9a-f]{16}")


def _has_work(workdir: str) -> bool:
    names = storage.names(f"{workdir}/data") + storage.names(f"{workdir}/runs")
    return any(_OUR_FOLDER.fullmatch(name) for name in names)


def _stored(workdir: str) -> dict[str, dict[str, Any]]:
    path = f"{workdir}/{FILE}"
    if not storage.exists(path):
        return dict(history.first_recipes()) if _has_work(workdir) else {}
    remedy = "Restore it from a copy, or sweep in a new workdir."
    content = checksums.read_json(path, remedy, optional=True)
    with storage.expecting_keys(path):
        if content["format_version"] > _VERSION:
            raise TlmError(f"{path} has a newer format. Upgrade tlm-jax.")
        return {recipe: dict(values) for recipe, values in content["defaults"].items()}


def _current_defaults(recipe: str) -> dict[str, Any]:
    request = Request() if recipe == DEFAULT_RECIPE else loading.load_request(recipe)
    return checking.values_of(request.settings)


class SweepDefaults:
    def __init__(self, workdir: str) -> None:
        self._workdir = workdir
        self._by_recipe = _stored(workdir)

    def settle(self, request: Request) -> Settings:
        """A recipe that this workdir has not seen before gets today's defaults."""
        if request.recipe not in self._by_recipe:
            self._by_recipe[request.recipe] = _current_defaults(request.recipe)
        defaults = history.added_keys() | self._by_recipe[request.recipe]
        request = request.with_defaults(defaults, self._workdir).or_as_released()
        return remembering.given_records(request).settings

    def save(self) -> None:
        privacy.writes(self._workdir, _OURS)
        content = {"format_version": _VERSION, "defaults": self._by_recipe}
        checksums.write_json(f"{self._workdir}/{FILE}", content)
