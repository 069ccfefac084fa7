"""The tools' time and peak memory as the corpus, the number of queries and K grow.

The larger corpus is the given one and nine variations of it. In each, the halves of neighbouring
rows are recombined and two rare letters swapped, which makes new passages and new terms.
"""

import argparse
import glob
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from benchmarks import timing
from tlm_jax.read import files

TOOLS = Path(__file__).parents[1] / "tools"
SWAPS = ["jk", "qv", "xw", "zk", "jv", "qw", "xk", "zv", "jw"]


def read(path: str) -> list[str]:
    with files.open_bytes(path) as lines:
        return [orjson.loads(line)["text"] for line in lines]


def write(path: Path, rows: Iterable[dict[str, object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(files.zstd.compress(b"\n".join(map(orjson.dumps, rows)), 1))


def varied(texts: list[str], copy: int) -> Iterator[str]:
    swap = bytes.maketrans(SWAPS[copy].encode(), SWAPS[copy][::-1].encode())
    for text, other in zip(texts, texts[copy + 1 :] + texts[: copy + 1], strict=True):
        mixed = text[: text.find(" ", len(text) // 2)] + other[other.find(" ", len(other) // 2) :]
        yield mixed.encode().translate(swap).decode()


def make_inputs(paths: list[str], work: Path) -> None:
    queries: dict[str, None] = {}
    for number, texts in enumerate(map(read, paths)):
        queries |= dict.fromkeys(" ".join(text.split(maxsplit=26)[:26]) for text in texts[::3])
        for copy in range(len(SWAPS)):
            write(
                work / f"more/{copy}-{number}.jsonl.zst", ({"text": t} for t in varied(texts, copy))
            )
    for count in (5000, 100_000):
        rows = [
            {"text": text, "label": i % 2}
            for i, text in enumerate(itertools.islice(queries, count))
        ]
        write(work / f"task-{count}/train.jsonl.zst", rows)
        write(work / f"task-{count}/dev.jsonl.zst", rows[:500])


def run(tool: str, out: Path, *arguments: object) -> tuple[float, int]:
    """The seconds that a tool takes as a process of its own, and its peak bytes of memory."""
    command = [sys.executable, TOOLS / f"{tool}.py", *arguments, "--out", out, "--overwrite"]
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def measure(name: str, tool: str, out: Path, *arguments: object) -> None:
    seconds, memory = run(tool, out, *arguments)
    counts = orjson.loads((out / "manifest.json").read_bytes())["counts"]
    disk = sum(path.stat().st_size for path in out.rglob("*"))
    sizes = (f"{size / 1e9:.2f}" for size in (memory, counts["text_bytes"], disk))
    timing.print_row([name, f"{seconds:.1f}", *sizes, f"{counts['passages']:,}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="a glob of JSON Lines files")
    parser.add_argument(
        "--work", type=Path, required=True, help="a folder for the inputs and outputs"
    )
    flags = parser.parse_args()
    paths = sorted(glob.glob(flags.corpus))
    work = flags.work
    if not (work / "task-100000/dev.jsonl.zst").exists():
        make_inputs(paths, work)
        os.execv(sys.executable, sys.orig_argv)  # or our own peak would count as each child's
    run("build_index", work / "index-1", "--corpus", paths[0])  # these two compile the kernels
    run(
        "select_data", work / "selection", "--index", work / "index-1", "--task", work / "task-5000"
    )
    timing.print_header(
        "work", "seconds", "peak GB of memory", "GB of text", "GB on disk", "passages"
    )
    measure("index 1×", "build_index", work / "index-1", "--corpus", *paths)
    measure("index 10×", "build_index", work / "index-10", "--corpus", *paths, work / "more")
    for size, queries, k, memory in [
        (1, 5000, 50, 2),
        (10, 5000, 50, 2),
        (1, 100_000, 50, 2),
        (10, 5000, 10_000, 2),
        (1, 5000, 10_000, 0.7),
    ]:
        title = f"select from {size}×, {queries:,} queries, K={k:,}, bound {memory} GB"
        arguments = ["--index", work / f"index-{size}", "--task", work / f"task-{queries}"]
        arguments += ["--top_k", str(k), "--memory_gb", str(memory)]
        measure(title, "select_data", work / "selection", *arguments)


if __name__ == "__main__":
    main()
