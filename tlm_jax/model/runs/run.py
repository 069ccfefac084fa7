"""A RUN: the folder that has a job's settings, its progress, its model and its findings."""

import csv
import dataclasses
import io
from collections.abc import Iterator, Mapping
from typing import Any, Self

from tlm_jax.config import checking
from tlm_jax.config.schema import Settings
from tlm_jax.model.member import BASELINE, MEMBERS, NETWORK
from tlm_jax.model.runs import stored_paths
from tlm_jax.network import TABLE_FILE
from tlm_jax.network.training import logs
from tlm_jax.read import files, model_files
from tlm_jax.read.tasks import known
from tlm_jax.records import vocabulary
from tlm_jax.store import artifacts, folders, migrations, notes, privacy, storage
from tlm_jax.store.checksums import DamageError
from tlm_jax.store.progress import log

CONFIG_FILE = "config.json"
MODEL_FILE = "model.json"
RESULTS_FILE = "results.json"
FINDINGS_FILE = "findings.json"
REPORT_FILE = "report.html"
BLEND_FILE = "blend.json"
SUSPECTS_FILE = "suspects.csv"
HELD_OUT_FILE = "held_out.parquet"

# The manifest does not list these.
BUDGET_FILE = "fit.json"
SAMPLE_FILE = "corpus_sample.jsonl"
MEMBERS_FOLDER = ".members"  # where a member waits, once it is fitted, for the job to end
UNLISTED = (BUDGET_FILE, SAMPLE_FILE, MEMBERS_FOLDER)
DATA_STEPS = ("index", "selection", "records")

_SCORES = (
    "task",
    "metric",
    "dev",
    "test",
    "dev_scores",
    "examples.test",
    "best_step",
    "parameters",
)

Results = dict[str, Any]  # the content of `results.json`


def predictions_file(split: str) -> str:
    return f"{split}_predictions.jsonl"


def review_file(split: str) -> str:
    return f"{split}_review.csv"


def member_file(name: str) -> str:
    return f"{name}.npz"


FORMAT = artifacts.Format(
    "run",
    version=migrations.version_of("run"),
    owns=(
        "checkpoints",
        "tasks",
        logs.EVENTS_FOLDER,
        logs.METRICS_FILE,
        vocabulary.FILE,
        CONFIG_FILE,
        MODEL_FILE,
        RESULTS_FILE,
        FINDINGS_FILE,
        REPORT_FILE,
        known.HASHES_FILE,
        known.SKETCHES_FILE,
        BLEND_FILE,
        *(member_file(name) for name in MEMBERS if name not in (NETWORK, BASELINE)),
        predictions_file("dev"),
        predictions_file("test"),
        review_file("dev"),
        review_file("test"),
        SUSPECTS_FILE,
        HELD_OUT_FILE,
        TABLE_FILE,
    ),
    numbered=(
        r"tensorboard/events\.out\.tfevents\.tlm|checkpoints/(joint|finetune)/\d+(\.orbax[^/]*)?/"
        r"((weights|optimizer|progress)[^/]*/.+|_CHECKPOINT_METADATA|commit_success\.txt|checksums\.json)"
    ),
    later=("*.csv", "*.npz", HELD_OUT_FILE, BLEND_FILE, known.HASHES_FILE),
    unlisted=("checkpoints", "tasks"),
    spare=(
        logs.EVENTS_FOLDER,
        logs.METRICS_FILE,
        RESULTS_FILE,
        predictions_file("*"),
        "*.csv",
        HELD_OUT_FILE,
    ),
    counted=(
        *("tokens", "flops", "seconds", "stages.*.flops"),
        *(f"{key}|tasks.*.{key}" for key in _SCORES),
    ),
)


@dataclasses.dataclass(frozen=True)
class Run:
    """A RUN as it is now. Each call reads the manifest anew, as another host may have written it.

    The manifest has the settings as they were first asked for, and `config.json` has them resolved.
    """

    path: str

    @classmethod
    def find(cls, path: str) -> Self | None:
        """Returns the run that has been started at `path`, if any."""
        return cls(path) if artifacts.peek(path, FORMAT) else None

    @classmethod
    def behind(cls, source: str) -> Self | None:
        """Returns the run that a model's name leads into, or None for another kind of model."""
        if not source or model_files.is_hub_id(source):
            return None
        folder = model_files.locate(source).folder
        return cls(folder) if artifacts.kind_of(folder) == FORMAT.kind else None

    @classmethod
    def start(cls, path: str, asked: Mapping[str, Any], settings: Settings) -> Self:
        """Writes the settings of a new run, before any work. One that is there stays as it is."""
        run = cls(path)
        if not cls.find(path):
            artifacts.start(path, FORMAT, dict(asked), {}, recipe=settings.recipe)
            run.store(settings)
        return run

    def of_task(self, name: str) -> "Run":
        """Returns the run of one of several tasks, which lies inside this one."""
        return Run(f"{self.path}/tasks/{name}")

    @property
    def folder(self) -> artifacts.Folder:
        return artifacts.load(self.path, FORMAT, finished=False)

    @property
    def results(self) -> Results:
        """The content of `results.json`, which is empty until the run is finished."""
        return self.folder.counts

    @property
    def config(self) -> dict[str, Any]:
        """The stored settings by dotted key, migrated to today's keys."""
        folder = self.folder
        values = dict(folder.settings)
        if self.has(CONFIG_FILE):
            values |= checking.flatten(self.read_json(CONFIG_FILE))
        elif CONFIG_FILE in folder.checksums:
            path = f"{self.path}/{CONFIG_FILE}"
            log.warning("%s is missing, so how the run read its task is not known.", path)
        return migrations.migrated("settings", folder.version, values)

    def store(self, settings: Settings) -> None:
        """Writes the settings, once more of them have been resolved."""
        config = stored_paths.in_config(checking.nested(checking.values_of(settings)), self.path)
        notes.write_json(f"{self.path}/{CONFIG_FILE}", config)

    def bind(self, inputs: dict[str, Any]) -> None:
        """Notes the inputs that the run learns from, and refuses any others from then on."""
        folder = self.folder
        inputs = folders.as_json(inputs)
        if not folder.inputs:
            dataclasses.replace(folder, inputs=inputs).save()
        elif changes := artifacts.differences(folder.inputs, inputs):
            raise artifacts.mismatch(folder, changes)

    def withdraw(self) -> None:
        """Removes a start that came to nothing, so that a corrected command is not refused."""
        if not self.folder.inputs:
            config = f"{self.path}/{CONFIG_FILE}"
            for path in (config, notes.path_of(config), f"{self.path}/{artifacts.MANIFEST}"):
                storage.remove(path)

    def finish(self, results: Results) -> Results:
        """Marks the run finished, and returns the results as JSON gives them back."""
        folder = self.folder
        # The manifest is about to vouch for these, which may have been written days ago.
        folder.verify(
            [CONFIG_FILE, MODEL_FILE, vocabulary.FILE, known.HASHES_FILE, known.SKETCHES_FILE]
        )
        self.logs()
        folder = folder.put(RESULTS_FILE, storage.json_bytes(results)).finish(results)
        storage.remove(f"{self.path}/{MEMBERS_FOLDER}")
        return folder.counts

    def keep_private(self) -> None:
        """Keeps the run no more readable than the job's inputs."""
        inner = (f"{name}/{artifacts.MANIFEST}" for name in ("tasks/*", *DATA_STEPS))
        own = (name for name in FORMAT.owns if name != "tasks")
        privacy.writes(self.path, [*own, *inner, *UNLISTED])

    def has(self, name: str) -> bool:
        return storage.exists(f"{self.path}/{name}")

    def read(self, name: str) -> bytes:
        """Returns the content of any of the files that `FORMAT` owns, verified."""
        return self.folder.read(name)

    def read_json(self, name: str, remedy: str = "") -> dict[str, Any]:
        folder = self.folder
        if not (remedy or folder.finished):  # a start writes its files again
            remedy = "Delete it, and run the run's command again."
        return folder.read_json(name, remedy)

    def read_csv(self, name: str) -> Iterator[dict[str, str]]:
        csv.field_size_limit(max(csv.field_size_limit(), files.MAX_ROW_CHARS + 1))
        return csv.DictReader(io.StringIO(self.read(name).decode(), newline=""))

    def write(self, name: str, data: bytes) -> None:
        """Writes a file with its checksum, whether or not the run is finished."""
        self.folder.put(name, data)

    def logs(self) -> list[dict[str, Any]]:
        folder = self.folder
        if folder.finished and self.has(logs.METRICS_FILE):
            folder.verified(logs.METRICS_FILE)
        return logs.read(self.path)

    def is_sound(self, name: str) -> bool:
        folder = self.folder
        try:
            return storage.exists(folder.verified(name))
        except DamageError:
            return False

    def verify(self) -> None:
        """Verifies the files that a finished run still has. The report mends itself."""
        folder = self.folder
        names = (name for name in folder.checksums if name not in (FINDINGS_FILE, REPORT_FILE))
        folder.verify(filter(self.has, names))
        for task in folder.counts.get("tasks", ()):
            if inner := Run.find(self.of_task(task).path):
                inner.verify()
