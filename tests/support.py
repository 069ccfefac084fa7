"""Made-up data that a tiny model can learn in seconds, and ways to run the product on it."""

import contextlib
import csv
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq

import tlm_jax
from tlm_jax.config import loading, settling

ROOT = Path(__file__).parents[1]
TOPICS = {
    "food": ["bread", "cheese", "soup", "apple", "butter", "oven"],
    "sea": ["wave", "ship", "harbour", "tide", "sailor", "anchor"],
    "sky": ["cloud", "star", "moon", "comet", "thunder", "dawn"],
}
FILLER = ["the", "a", "of", "and", "in", "was", "near", "old", "small", "very", "some", "then"]
RARE = [a + b + c for a in "bdklm" for b in "aeiou" for c in ("x", "nt", "sk", "ld")]
TINY = {
    "vocabulary.size": 200,
    "model.layers": 2,
    "model.width": 32,
    "model.mlp_width": 48,
    "rows.task_length": 32,
    "rows.external_length": 32,
    "joint.steps": 24,
    "joint.batch_size": 8,
    "joint.rho1": 2,
    "joint.rho2": 1,
    "finetune.steps": 40,
    "finetune.batch_size": 8,
    "finetune.learning_rate": 5e-3,
    "finetune.eval_every": 0.25,
}


def sentence(rng, topic):
    words = rng.choices(TOPICS[topic], k=3) + rng.choices(FILLER, k=rng.randint(1, 6))
    words += rng.choices(RARE, k=rng.randint(0, 2))
    rng.shuffle(words)
    return " ".join(words).capitalize() + "."


def examples(count, seed):
    rng = random.Random(seed)
    topics = [list(TOPICS)[i % 3] for i in range(count)]
    return [{"text": sentence(rng, topic), "label": topic} for topic in topics]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_task(folder, change=lambda row: row):
    """Seven dev rows, which no mesh divides."""
    for seed, (split, count) in enumerate({"train": 90, "dev": 7, "test": 30}.items()):
        write_jsonl(folder / f"{split}.jsonl", map(change, examples(count, seed)))
    return folder


def scored_pairs(count, seed):
    """Every other pair is of one topic, and has the higher score."""
    second = examples(count + 1, seed + 50)
    return [
        {
            "text": row["text"],
            "text_pair": second[n + n % 2]["text"],
            "label": 4.5 - 3 * (n % 2) + n / 999,
        }
        for n, row in enumerate(examples(count, seed))
    ]


def write_scored_pairs(folder):
    for seed, (split, count) in enumerate({"train": 200, "dev": 40, "test": 40}.items()):
        write_jsonl(folder / f"{split}.jsonl", scored_pairs(count, seed))
    return folder


def write_corpus(folder, files=3, rows=200):
    rng = random.Random(9)
    for number in range(files):
        topics = rng.choices(list(TOPICS), k=rows)
        texts = [
            " ".join(sentence(rng, topic) for _ in range(rng.randint(1, 4))) for topic in topics
        ]
        write_jsonl(folder / f"part-{number}.jsonl", ({"text": text} for text in texts))
    return folder


def selected_rows(folder):
    return [
        row for part in sorted(folder.glob("*.parquet")) for row in pq.read_table(part).to_pylist()
    ]


def contents(folder):
    files = (p for p in sorted(folder.rglob("*")) if p.is_file() and p.name != ".lock")
    return {str(p.relative_to(folder)): p.read_bytes() for p in files}


def flip(path, place=None, bit=0):
    """Flips a bit of the file: by default in its middle byte."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if place is None else place] ^= 1 << bit
    path.write_bytes(data)
    return path


def reseal(folder):
    """Makes a folder that a test has edited look as if it had been written so."""
    from tlm_jax.store import checksums

    manifest = json.loads((folder / "manifest.json").read_text())
    names = manifest["checksums"] if manifest["counts"] else ()
    manifest["checksums"] = checksums.of_files(str(folder), names)
    checksums.write_json(str(folder / "manifest.json"), manifest)


def settings(name, overrides=None):
    return settling.settled(loading.load_settings(name, overrides))


def mesh_for(options, devices):
    from tlm_jax.network.runtime import mesh

    return mesh.build(options.mesh, options.model, devices)


def planned_stages(options, grid):
    """The stages as `plan` sees them, for a task of two classes."""
    from tlm_jax.jobs import setting_up
    from tlm_jax.network.training import stages
    from tlm_jax.study import planning

    options, spec = planning.resolve(options)
    execution, _ = setting_up.execution_for(options, spec, grid)
    return stages.of(options, setting_up.assumed(spec, execution, 2))


def config(overrides=None, name="base"):
    return tlm_jax.load_config(name, TINY | {"selection.top_k": 5} | (overrides or {}))


def train(workdir, overrides=None, devices=1, name="base", report=False, **options):
    """In this process, and with no report unless a test needs one."""
    import jax

    with (
        mock.patch("tlm_jax.network.runtime.devices.find", lambda _: jax.devices()[:devices]),
        contextlib.nullcontext() if report else mock.patch("tlm_jax.jobs.report.page.complete"),
    ):
        return tlm_jax.train(config(overrides, name), workdir, **options)


def weights(run, stage="finetune"):
    """Those of the stage's last checkpoint, as they were trained."""
    from tlm_jax.model import loading
    from tlm_jax.model.huggingface import weight_names
    from tlm_jax.network.training import checkpoints

    step = checkpoints.saved_steps(str(run), stage)[-1]
    model = loading.open_model(f"{run}/checkpoints/{stage}/{step}")
    return weight_names.flatten(model.network.read())


def flags(overrides=None):
    return [f"--config.{key}={value}" for key, value in (TINY | (overrides or {})).items()]


def start(name, *arguments, env=None, **options):
    """Starts `main` or a tool as a user would, on one device unless `env` says otherwise."""
    program = ["-m", "tlm_jax.main"] if name == "main" else [ROOT / "tools" / f"{name}.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "JAX_NUM_CPU_DEVICES": "1"} | (env or {})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, *map(str, [*program, *arguments])]
    return subprocess.Popen(command, env=environment, text=True, **pipes | options)


def finish(process, status=0, stdin=""):
    """Its standard output and error, once it has ended with that status."""
    try:
        out, errors = process.communicate(stdin, timeout=400)
    finally:
        process.kill()
    assert process.returncode == status, out + errors
    assert "Traceback" not in errors, errors
    return out, errors


def command(name, *arguments, status=0, stdin="", **options):
    return finish(start(name, *arguments, **options), status, stdin)
