"""The commands that made a release's folders, and that every later commit must run on them.

Paths are relative to the folder of fixtures. Little but sizes is given, so that the rest hangs on
the defaults of the release.
"""

import argparse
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

DATA_STEPS = {
    "index": ["build_index", "--corpus=corpus"],
    "selection": ["select_data", "--index=index", "--task=topics"],
    "records": ["write_records", "--selection=selection", "--task=topics", "--config=cpu"],
}
RUNS = {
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
}
# Each is the finished run of that name, stopped in that stage after about so many steps.
STOPPED = {"in_joint": ("modern", "joint", 6), "in_finetune": ("bert", "finetune", 64)}
SWEEP = [
    *FROM_TEXT,
    "--task=topics",
    "--seeds=2",
    *("--grid", "finetune.learning_rate", "1e-3", "5e-3"),
]

TEXTS = ["Ship, wave and tide.", "Some very old cheese", "zzz", "The moon was near the comet."]
PAIRS = [[text, "Soup in the oven."] for text in TEXTS]
MODELS = {
    "modern": TEXTS,
    "modern/checkpoints/joint": TEXTS,
    "bert": TEXTS,
    "tuned": TEXTS,
    "several/tasks/likeness": PAIRS,
    "several/tasks/tags": TEXTS,
}


def run(checkout, command, *arguments):
    """Runs `main` or a tool of that checkout, in this process."""
    with (
        mock.patch.object(sys, "argv", [command, *arguments]),
        mock.patch.object(sys, "path", [f"{checkout}/tools", *sys.path]),
    ):
        file = "tlm_jax/main.py" if command == "main" else f"tools/{command}.py"
        runpy.run_path(f"{checkout}/{file}", run_name="__main__")


def parser_of(checkout, command):
    """The command's parser, caught as it is about to read the flags."""

    class CaughtError(BaseException):
        pass

    def catch(parser, *_):
        raise CaughtError(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", catch):
            run(checkout, command)
    except CaughtError as caught:
        return caught.args[0]
    raise AssertionError(f"{command} read no flags.")
