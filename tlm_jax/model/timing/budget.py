"""A job's minutes: the clock, and `fit.json`, which has each choice that the clock has made."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

from tlm_jax.config import checking, settling
from tlm_jax.config.schema import Settings
from tlm_jax.model.runs.run import BUDGET_FILE, Run
from tlm_jax.model.timing.machine import Machine
from tlm_jax.network.runtime import hosts
from tlm_jax.store import checksums, clock, migrations, storage

Choice = dict[str, Any]
Values = Mapping[str, Any]  # by config key

_AIM = 0.98  # of the time that was given, since to end late is worse than to end early


def read(workdir: str) -> dict[str, Any] | None:
    """Returns the content of the workdir's `fit.json`, if it has one."""
    path = f"{workdir}/{BUDGET_FILE}"
    if not storage.exists(path):
        return None
    remedy = "Restore it from a copy, or pass --overwrite to start afresh."
    content = checksums.read_json(path, remedy)
    with storage.expecting_keys(path):
        content = migrations.of_file(path, content)
        return {key: content[key] for key in ("inputs", "settings", "choices", "repeats")}


@dataclasses.dataclass
class Budget:
    """A choice is made once, and is stored before the work that follows from it.

    Only the first host's clock counts. That host makes the choices, and the others follow.

    Attributes:
        began: the reading of `clock.now` at which the job's time began.
        measure: finds how fast the machine is.
        inputs: the task and the corpus that the choices are for.
        settings: the config values that the choices have set.
        choices: by the name of the step that each one sized.
        repeats: whether all were taken from a finished run, so that nothing is timed.
        reserved: the seconds that the members must leave for the network.
    """

    run: Run
    seconds: float
    began: float
    measure: Callable[[], Machine]
    inputs: dict[str, Any]
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    choices: dict[str, Choice] = dataclasses.field(default_factory=dict)
    repeats: bool = False
    reserved: float = 0.0
    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)  # members are threads

    def spent(self) -> float:
        return clock.now() - self.began

    def left(self) -> float:
        return _AIM * self.seconds - self.spent()

    def set_spent(self, seconds: float) -> None:
        """Sets the clock of a job that is continued."""
        self.began = clock.now() - seconds

    @functools.cached_property
    def machine(self) -> Machine:
        return self.measure()

    def save(self) -> None:
        with self._lock:
            content = {
                "format_version": migrations.version_of(BUDGET_FILE),
                "inputs": self.inputs,
                "settings": dict(self.settings),
                "choices": dict(self.choices),
                "repeats": self.repeats,
            }
            checksums.write_json(f"{self.run.path}/{BUDGET_FILE}", content)

    def name_for(self, step: str, run: Run) -> str:
        """Returns the name of a step's choice, of which each of several tasks has its own."""
        return step + run.path.removeprefix(self.run.path)

    def once(self, step: str, choose: Callable[[], Choice]) -> Choice:
        """Returns the choice of a step that only the first host takes, and makes it if need be."""
        if step not in self.choices:
            self.choices[step] = choose()
            self.save()
        return self.choices[step]

    def record(self, step: str, choice: Choice, settings: Settings, values: Values) -> Settings:
        """Stores a choice that all hosts have, and returns the settings with its config values."""
        before = checking.values_of(settings)
        settings = settling.settled(checking.with_values(settings, values))
        after = checking.values_of(settings)
        self.settings |= {key: v for key, v in after.items() if key in values or v != before[key]}
        self.choices[step] = choice
        hosts.on_leader(self.save)
        hosts.on_leader(lambda: self.run.store(settings))
        return settings
