"""The main job on a tiny made-up task: it must learn, and its checkpoint must predict the same."""

import json
import random
from typing import Any

from tlm_jax.config import loading
from tlm_jax.errors import TlmError
from tlm_jax.jobs import job
from tlm_jax.model.loading import load
from tlm_jax.model.runs.run import predictions_file
from tlm_jax.network.runtime import hosts
from tlm_jax.store import storage

_WORDS = {"warm": ("red", "orange", "amber", "gold"), "cool": ("blue", "green", "teal", "grey")}
_FILLER = ("a", "door", "with", "one", "wall", "beside", "it")
_ROWS = {"train": 160, "dev": 20, "test": 20}
_KEYS = {
    "selection.method": "none",
    "model.layers": 1,
    "rows.task_length": 128,  # and heads of 64, so that a fused kernel is chosen where there is one
    "joint.steps": 20,
    "joint.batch_size": 8,
    "finetune.steps": 20,
    "finetune.batch_size": 8,
    "finetune.eval_every": 0.5,
    "task.metric": "accuracy",
    "mesh.fsdp": -1,
}
_LEAST_ACCURACY = 90
_TOLERANCE = {"cpu": 1e-4, "gpu": 0.05, "tpu": 0.05}  # accelerators score a run in bfloat16


def _examples(split: str) -> list[dict[str, str]]:
    draw = random.Random(split)
    examples = []
    for label in draw.choices(list(_WORDS), k=_ROWS[split]):
        words = draw.choices(_WORDS[label], k=4) + draw.choices(_FILLER, k=6)
        draw.shuffle(words)
        examples.append({"text": " ".join(words), "label": label})
    return examples


def _write_task(folder: str) -> None:
    for split in _ROWS:
        lines = "".join(json.dumps(example) + "\n" for example in _examples(split))
        storage.write_bytes(f"{folder}/{split}.jsonl", lines.encode())


def train(folder: str) -> dict[str, Any]:
    """Fine-tuning starts from the joint stage's checkpoint, and test is scored from the best."""
    hosts.on_leader(lambda: _write_task(f"{folder}/task"))
    config = loading.load_config("base", _KEYS | {"task.path": f"{folder}/task"})
    accuracy = job.train(config, f"{folder}/run")["test"]
    if accuracy < _LEAST_ACCURACY:
        raise TlmError(f"The model did not learn an easy task: its accuracy is {accuracy:.0f}%.")
    return {"detail": f"a tiny model learns an easy task, to {accuracy:.0f}%"}


def predict(folder: str, platform: str) -> dict[str, Any]:
    run = f"{folder}/run"
    found = load(run).predict([example["text"] for example in _examples("test")])
    stored = storage.read_bytes(f"{run}/{predictions_file('test')}").splitlines()
    gap = max(
        abs(row["probabilities"]["warm"] - json.loads(line)["probabilities"]["warm"])
        for row, line in zip(found, stored, strict=True)
    )
    detail = f"the loaded model's probabilities are within {gap:.1e} of the run's"
    if not gap <= _TOLERANCE[platform]:
        raise TlmError(f"{detail}, where {_TOLERANCE[platform]} is allowed.")
    return {"detail": detail}
