"""The commands that made a release's folders, and that every later commit must run on them.

Paths are relative to the folder of fixtures. Little but sizes is given, so that the rest hangs on
the defaults of the release.
"""

import dataclasses
import runpy
import sys
from unittest import mock

SMALL = [
    "--config.model.layers=2",
    "--config.model.width=16",
    "--config.model.mlp_width=16",
    "--config.rows.task_length=32",
    "--config.rows.external_length=32",
    "--config.joint.steps=30",
    "--config.joint.batch_size=8",
    "--config.finetune.steps=20",
    "--config.finetune.batch_size=8",
]
FROM_TEXT = ["--config=cpu", *SMALL, "--config.corpus.path=corpus"]
MODERN = [*FROM_TEXT, "--config.task.path=tickets.csv"]
BERT = [
    "--config=demo",
    *SMALL,
    "--config.records=records",
    "--config.model.arch=bert",
    "--config.joint.optimizer=adamw",
    "--config.model.dropout=0.1",
    # These let so small a BERT learn, so that its answers depend on the text.
    "--config.finetune.steps=80",
    "--config.finetune.adversarial=0.01",
    "--config.finetune.learning_rate=1e-2",
]

STEP_SECONDS = 10  # on the clock that `fit` is given, which makes for some forty joint steps
TEXTS = ["Ship, wave and tide.", "Some very old cheese", "zzz", "The moon was near the comet."]
PAIRS = [[text, "Soup in the oven."] for text in TEXTS]


@dataclasses.dataclass(frozen=True)
class Jobs:
    """What one release ran. The keys of each table are the names of the folders that it made.

    Attributes:
        data_steps: commands. Each was run again and interrupted, into `unfinished_NAME`.
        runs: flags of the main job.
        stopped: the finished run whose command was stopped, in which stage, and after about how
            many of its steps.
        sweep: flags of a sweep that was stopped in its third run.
        models: the texts that each model predicted for.
        own_tasks: the task that each run was trained on, and then evaluated on.
        fits: arguments of `fit`.
        killed_fits: the finished fit whose command was killed, and in which phase.
        estimators: the class and the minutes of each pickled estimator.
    """

    data_steps: dict[str, list[str]]
    runs: dict[str, list[str]]
    stopped: dict[str, tuple[str, str, int]]
    sweep: list[str]
    models: dict[str, list]
    own_tasks: dict[str, str] = dataclasses.field(default_factory=dict)
    fits: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    killed_fits: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict)
    estimators: dict[str, tuple[str, float]] = dataclasses.field(default_factory=dict)

    @property
    def commands(self):
        """The whole command that made each finished folder."""
        return (
            {name: [*command, f"--out={name}"] for name, command in self.data_steps.items()}
            | {name: ["main", *flags, f"--workdir={name}"] for name, flags in self.runs.items()}
            | {name: ["fit", *words, f"--workdir={name}"] for name, words in self.fits.items()}
        )


GRID = ["--seeds=2", *("--grid", "finetune.learning_rate", "1e-3", "5e-3")]
V1 = Jobs(
    data_steps={
        "index": ["build_index", "--corpus=corpus"],
        "selection": ["select_data", "--index=index", "--task=topics"],
        "records": ["write_records", "--selection=selection", "--task=topics", "--config=cpu"],
    },
    runs={
        "modern": MODERN,
        "bert": BERT,
        "tuned": [
            "--config=finetune",
            "--config.init_from=modern",
            "--config.task.path=topics",
            "--config.finetune.steps=10",
            "--config.rows.task_length=32",
        ],
        "several": [*FROM_TEXT, "--config.task.path=likeness,tags"],
    },
    stopped={"in_joint": ("modern", "joint", 6), "in_finetune": ("bert", "finetune", 64)},
    sweep=[*FROM_TEXT, "--task=topics", *GRID],
    models={
        "modern": TEXTS,
        "modern/checkpoints/joint": TEXTS,
        "bert": TEXTS,
        "tuned": TEXTS,
        "several/tasks/likeness": PAIRS,
        "several/tasks/tags": TEXTS,
    },
)

# Some labels of `noisy.csv` are wrong, so a score on it tells which rows were held out.
VECTORS = [
    "--config=quick",
    *SMALL,
    "--config.corpus.path=corpus",
    "--config.task.path=noisy.csv",
    "--config.vectors.size=16",
]
V2 = Jobs(
    data_steps=V1.data_steps
    | {
        "cut_selection": ["select_data", "--index=index", "--task=noisy.csv"],
        "cut_records": [
            "write_records",
            "--selection=cut_selection",
            "--task=noisy.csv",
            "--config=cpu",
        ],
    },
    runs={
        "modern": MODERN,
        "bert": BERT,
        "tuned": V1.runs["tuned"],
        "vectors": VECTORS,
        "multilabel": [*FROM_TEXT, "--config.task.path=tags"],
    },
    stopped={
        "in_joint": ("modern", "joint", 6),
        "in_finetune": ("vectors", "finetune", 12),
        "multilabel_in_joint": ("multilabel", "joint", 6),
    },
    sweep=[*FROM_TEXT, "--task=noisy.csv", *GRID],
    models={
        "modern": TEXTS,
        "modern/checkpoints/joint": TEXTS,
        "bert": TEXTS,
        "tuned": TEXTS,
        "vectors": TEXTS,
        "multilabel": TEXTS,
        "fit_blend": TEXTS,
        "fit_linear": TEXTS,
        "fit_pairs": PAIRS,
        "fit_multilabel": TEXTS,
    },
    own_tasks={
        "modern": "tickets.csv",
        "bert": "topics",
        "tuned": "topics",
        "vectors": "noisy.csv",
        "multilabel": "tags",
        "fit_blend": "noisy.csv",
        "fit_linear": "noisy.csv",
        "fit_pairs": "pairs",
        "fit_multilabel": "tags",
    },
    fits={
        "fit_blend": ["noisy.csv", "--corpus=corpus"],
        "fit_linear": ["noisy.csv", "--minutes=0.2"],
        "fit_pairs": ["pairs"],
        "fit_multilabel": ["tags"],
    },
    killed_fits={
        "fit_in_training": ("fit_blend", "training"),
        "fit_before_network": ("fit_blend", "after the linear model"),
        "fit_before_choice": ("fit_linear", "before the choice"),
    },
    estimators={
        "classifier.pickle": ("TextClassifier", 10),
        "regressor.pickle": ("TextRegressor", 0.2),
    },
)
RELEASES = {"v1": V1, "v2": V2}


def estimates(estimator):
    """Returns a scikit-learn estimator's answers for `TEXTS`, by the name of the method."""
    methods = [name for name in ("predict", "predict_proba") if hasattr(estimator, name)]
    return {name: getattr(estimator, name)(TEXTS).tolist() for name in methods}


def run(checkout, command, *arguments):
    """Runs `main` or a tool of that checkout, in this process."""
    with (
        mock.patch.object(sys, "argv", [command, *arguments]),
        mock.patch.object(sys, "path", [f"{checkout}/tools", *sys.path]),
    ):
        file = "tlm_jax/main.py" if command == "main" else f"tools/{command}.py"
        runpy.run_path(f"{checkout}/{file}", run_name="__main__")
