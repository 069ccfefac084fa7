"""`fit.json`: what was asked of a job, and each choice that the time has forced on it since."""

import dataclasses
from typing import Any

from tlm_jax.config import checking, history, loading
from tlm_jax.config.schema import STAGE_NAMES, Settings
from tlm_jax.errors import TlmError
from tlm_jax.fitting.linear_fitting import LinearSize
from tlm_jax.io import artifacts, checksums, storage
from tlm_jax.pipeline import overwriting
from tlm_jax.runs import run_folder

FILE = overwriting.PLAN_FILE
VERSION = 2  # 2 knows a corpus by its content, and cuts a task's splits by theirs
RECIPE = "fit"  # as a RUN's manifest names it


@dataclasses.dataclass
class Plan:
    """A choice is made once, and stored before the work that follows from it.

    Attributes:
        asked: the task, the corpus, and the `minutes`, `metric` and `seed`.
        suspect_rows: how many training rows have their labels checked.
        data: config values for the data steps. It is empty if there is no time for a network.
        corpus_bytes: the most that they read.
        training: config values for the rest.
        spans: for each stage that has been timed, when it began and the seconds that it got.
        repeats: whether all was taken from a finished run, so that nothing is timed.
        version: the format that the job was begun with, which it keeps, and a repeat of it too.
    """

    asked: dict[str, Any]
    linear: LinearSize | None = None
    suspect_rows: int | None = None
    data: dict[str, Any] | None = None
    corpus_bytes: int = 0
    aligner_steps: int = 0
    training: dict[str, Any] | None = None
    finetune_share: float = 1.0
    spans: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    repeats: bool = False
    version: int = VERSION

    def save(self, workdir: str) -> None:
        fields = dataclasses.asdict(self)
        checksums.write_json(
            f"{workdir}/{FILE}", {"format_version": fields.pop("version"), **fields}
        )

    def settings(self, paths: dict[str, Any]) -> Settings:
        values = history.added_keys() | (self.data or {}) | (self.training or {}) | paths
        return checking.with_values(Settings(), values)


def with_recipe(values: dict[str, Any]) -> dict[str, Any]:
    """With every other key that shapes a run, so that no later default changes this one."""
    defaults = checking.values_of(loading.load_request("quick").settings)
    return {key: value for key, value in defaults.items() if checking.is_remembered(key)} | values


def load(workdir: str) -> Plan | None:
    """The steps are those of the RUN's manifest, which has them as they were timed."""
    path = f"{workdir}/{FILE}"
    if not storage.exists(path):
        return None
    fields = checksums.read_json(
        path, "Restore it from a copy, or pass --overwrite to start afresh."
    )
    with storage.expecting_keys(path):
        fields["version"] = fields.pop("format_version")
        if fields["version"] > VERSION:
            raise TlmError(f"{path} has a newer format. Upgrade tlm-jax.")
        linear = fields.pop("linear")
        plan = Plan(**fields, linear=LinearSize(**linear) if linear else None)
    run = artifacts.peek(workdir, run_folder.FORMAT)
    if run and plan.training:
        steps = {f"{stage}.steps" for stage in STAGE_NAMES}
        plan.training |= {key: value for key, value in run.settings.items() if key in steps}
    return plan
