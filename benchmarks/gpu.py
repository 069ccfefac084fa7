"""All that a first GPU should run, as one command. Only the part `fit` needs data or a network.

Each part's output goes to a file in --out as it ends, and one that fails does not stop the rest.
The aims are 45% of the bfloat16 peak at BERT-Base size, and twice the rate of compiled PyTorch,
and a score of 79 on SciERC and on ChemProt after five minutes of `fit`.
Any --config.KEY=VALUE flags go to both training benchmarks.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tlm_jax

ROOT = Path(__file__).parents[1]
PARTS = ("check", "tests", "bert", "modern", "fit")
_PUBLISHED = "hf://datasets/yxchar/{}-tlm"  # the splits, and the text that the authors selected
_TASKS = {"sciie": "macro_f1", "chemprot": "micro_f1"}
_VOCABULARY = 30_522  # BERT's


def write_records(folder: Path) -> None:
    """Random words, in passages that fill a row. What they say does not change a step's time."""
    draw = random.Random(0)
    words = [f"w{number}" for number in range(_VOCABULARY - 5)]
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    (folder / "vocab.txt").write_text("\n".join(special + words) + "\n")
    for name, count in {"passages": 8000, "task": 100}.items():
        rows = (
            {"text": " ".join(draw.choices(words, k=126)), "label": n % 2} for n in range(count)
        )
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = tlm_jax.load_config("gpu", {"vocabulary.name": folder / "vocab.txt"})
    tlm_jax.write_records(
        folder / "task.jsonl", config, folder / "records", selection=folder / "passages.jsonl"
    )


def commands(
    records: Path, out: Path, flags: argparse.Namespace, overrides: list[str]
) -> dict[str, list[str]]:
    fit = ["-m", "benchmarks.fitting", f"--out={out}/fit", f"--minutes={flags.minutes}", "--peers"]
    training = ["-m", "benchmarks.training", f"--records={records}", "--steps=10", "--rounds=3"]
    bert = ["--config=paper:sciie,small", "--config.joint.batch_size=128", "--torch", "compiled"]
    modern = ["--config=gpu", "--config.joint.batch_size=64", "--config.joint.accumulation=1"]
    return {
        "check": ["tools/check.py"],
        "tests": ["-m", "pytest", "-q", "tests/gpu"],
        "bert": [*training, *bert, f"--trace={out}/bert", *overrides],
        "modern": [*training, *modern, f"--trace={out}/modern", *overrides],
        "fit": [*fit, "--tasks", *flags.tasks, "--corpus", *flags.corpus],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    tasks = [f"{_PUBLISHED.format(name)},{metric}" for name, metric in _TASKS.items()]
    corpus = [f"{_PUBLISHED.format(name)}/small_external.csv" for name in _TASKS]
    parser.add_argument("--tasks", nargs="+", default=tasks, metavar="TASK,METRIC")
    parser.add_argument("--corpus", nargs="+", default=corpus)
    parser.add_argument("--minutes", type=float, default=5)
    flags, overrides = parser.parse_known_args()
    out = flags.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    # JAX would take most of the memory that PyTorch needs beside it.
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    environment |= {"TEST_PLATFORMS": "cuda,cpu"}
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        if {"bert", "modern"} & set(flags.parts):
            write_records(Path(scratch))
        arguments = commands(Path(scratch, "records"), out, flags, overrides)
        for part in flags.parts:
            start = time.monotonic()
            with open(out / f"{part}.txt", "w") as stdout, open(out / f"{part}.log", "w") as stderr:
                command = [sys.executable, *arguments[part]]
                status = subprocess.call(
                    command, cwd=ROOT, env=environment, stdout=stdout, stderr=stderr
                )
            print(f"## {part}: status {status}, {time.monotonic() - start:.0f} s")
            print((out / f"{part}.txt").read_text(), flush=True)
            if status:
                failed.append(part)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. Their .log files are in {out}.")


if __name__ == "__main__":
    main()
