"""A run's ONNX export beside all-MiniLM-L6-v2 in onnxruntime, its network alone, and `predict`.

    python -m benchmarks.serving --run RUN --task TASK

Each engine runs in a process of its own, and they take turns. All are timed from texts to named
probabilities. The peer's head has random weights, which take as long as trained ones.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import huggingface_hub

import tlm_jax
from benchmarks import timing
from benchmarks.serving_worker import Answers
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading

HERE = Path(__file__).parent
BATCH_SIZES = (8, 16, 32, 64, 128)
SINGLE_TEXTS = 64
SAMPLE = 512
# NumPy's own threads would spin while those of onnxruntime work.
ENVIRONMENT = {"PYTHONPATH": str(HERE.parent.resolve()), "OPENBLAS_NUM_THREADS": "1"}
PEER = "Xenova/all-MiniLM-L6-v2"
PEER_FILES = {"MiniLM": "onnx/model.onnx", "MiniLM, int8": "onnx/model_quantized.onnx"}


class Engine(NamedTuple):
    """A function of `serving_worker.py`, and its model."""

    kind: str
    folder: str


class Worker:
    def __init__(self, engine: Engine) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", HERE / "serving_worker.py", engine.kind, engine.folder],
            env=os.environ | ENVIRONMENT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, texts: list[str], size: int = 1) -> tuple[float, Answers]:
        print(json.dumps([texts, size]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit("An engine failed."))

    def close(self) -> None:
        self._process.communicate()


def first_answer(engine: Engine, text: str) -> float:
    start = time.perf_counter()
    worker = Worker(engine)
    worker.ask([text])
    seconds = time.perf_counter() - start
    worker.close()
    return seconds


def medians(names: list[str], measure: Callable[[str], float], rounds: int) -> dict[str, float]:
    """As `timing.take_turns`, for work that times itself."""
    found: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            time.sleep(0.2)
            found[name].append(measure(name))
    return {name: statistics.median(seconds) for name, seconds in found.items()}


def largest_difference(answers: Answers, wanted: Answers) -> float:
    pairs = zip(answers, wanted, strict=True)
    return max(abs(row[label] - other[label]) for row, other in pairs for label in other)


def compare(engines: dict[str, Engine], texts: list[str], rounds: int) -> None:
    names = list(engines)
    sample = texts[:: max(1, len(texts) // SAMPLE)]
    singles = texts[:: max(1, len(texts) // SINGLE_TEXTS)]
    workers = {name: Worker(engine) for name, engine in engines.items()}
    wanted = workers["predict"].ask(texts)[1]
    differences = {}
    sizes = {}
    for name, worker in workers.items():  # this also fills the caches of the disk and the compiler
        differences[name] = largest_difference(worker.ask(texts, 32)[1], wanted)
        if differences[name] > 1e-4 and name in ("ONNX", "ONNX, through `load`"):
            sys.exit(f"The probabilities of {name} differ by {differences[name]:.1e}.")
        for text in singles:
            worker.ask([text])
        batches = engines[name].kind != "predict"
        tried = {size: worker.ask(sample, size)[0] for size in BATCH_SIZES if batches}
        sizes[name] = min(tried, key=tried.__getitem__, default=0)

    def one_text(name: str) -> float:
        return statistics.median(workers[name].ask([text])[0] for text in singles)

    latency = medians(names, one_text, rounds)
    bulk = medians(names, lambda name: workers[name].ask(texts, sizes[name])[0], rounds)
    for worker in workers.values():
        worker.close()
    start = medians(names, lambda name: first_answer(engines[name], singles[0]), rounds)
    timing.print_header(
        "engine", "MB", "first answer, s", "one text, ms", "texts a second", "batch", "difference"
    )
    for name in names:
        files = Path(engines[name].folder).rglob("*")
        figures = [
            f"{sum(path.stat().st_size for path in files if path.is_file()) / 1e6:.1f}",
            f"{start[name]:.2f}",
            f"{latency[name] * 1e3:.2f}",
            f"{len(texts) / bulk[name]:,.0f}",
        ]
        difference = f"{differences[name]:.0e}" if name.startswith("ONNX") else ""
        timing.print_row([name, *figures, sizes[name] or "its own", difference])


def peer_in(folder: Path, graph: str, labels: str) -> Engine:
    folder.mkdir()
    for name, source in {"model.onnx": graph, "tokenizer.json": "tokenizer.json"}.items():
        shutil.copy(huggingface_hub.hf_hub_download(PEER, source), folder / name)
    shutil.copy(labels, folder)
    return Engine("sentence_model", str(folder))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--run", required=True, help="a classifier of single texts")
    parser.add_argument("--task", required=True, help="its training texts are classified")
    parser.add_argument("--texts", type=int, help="take only the first so many")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    examples = reading.read_task(flags.task, schema.TaskOptions()).splits["train"]
    with tempfile.TemporaryDirectory() as folder:
        exports = {"float32": {}, "int8": {"int8": True}, "network": {"member": "network"}}
        for name, options in exports.items():
            facts = tlm_jax.export_onnx(flags.run, f"{folder}/{name}", **options)
            print(f"The {name} export scores {facts['dev']:.2f} on dev.")
        engines = {
            "ONNX": Engine("onnx", f"{folder}/float32"),
            "ONNX, int8": Engine("onnx", f"{folder}/int8"),
            "the network alone": Engine("onnx", f"{folder}/network"),
            "ONNX, through `load`": Engine("predict", f"{folder}/float32"),
            "predict": Engine("predict", flags.run),
        }
        for name, graph in PEER_FILES.items():
            engines[name] = peer_in(Path(folder, name), graph, f"{folder}/float32/labels.json")
        compare(engines, [example.text for example in examples[: flags.texts]], flags.rounds)


if __name__ == "__main__":
    main()
