"""Times the cutting of a file into splits as it grows, and counts the copies that it parts.

The rows are runs of 8 to 40 words from a corpus. A tenth of them are near-copies of other rows.
"""

import argparse
import itertools
import random
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import timing
from tlm_jax.read import sources, tables
from tlm_jax.read.columns import Columns
from tlm_jax.read.tasks import cutting
from tlm_jax.read.tasks.known import Known

_FORMS = ("Re: {}", "{}!!", "{}\n\nThanks,\nAnna", "{} (ticket 4471)", "URGENT: {}")
_LONG_WORDS = 20


def _texts(corpus: str, rng: random.Random) -> Iterator[str]:
    for file in sources.find_corpus([corpus]):
        with tables.open_table(file, Columns()) as table:
            for row in table.rows:
                words = row.text.split()
                while len(words) >= (length := rng.randint(8, 40)):
                    yield " ".join(words[:length])
                    del words[:length]


def _copy(text: str, rng: random.Random) -> str:
    words = text.split()
    if len(words) < _LONG_WORDS or rng.random() < 0.5:
        return rng.choice(_FORMS).format(text)
    words[rng.randrange(len(words))] = str(rng.randrange(10**6))
    return " ".join(words)


def _cut(texts: list[str]) -> np.ndarray:
    lengths = list(map(len, texts))
    no_classes = [()] * len(texts)
    return np.array(cutting.cut(Known.of(texts), lengths, no_classes, ["dev", "test"], 0, {}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 500_000])
    flags = parser.parse_args()
    _cut(["imports what the first timing would"] * 2)
    timing.print_header("rows", "seconds", "µs a row", "copies parted", "test rows kept")
    for rows in flags.rows:
        rng = random.Random(0)
        texts = list(itertools.islice(_texts(flags.corpus, rng), rows - rows // 10))
        copied = rng.sample(range(len(texts)), rows // 10)
        began = time.perf_counter()
        splits = _cut(texts + [_copy(texts[row], rng) for row in copied])
        seconds = time.perf_counter() - began
        parted = np.mean(splits[copied] != splits[len(texts) :])
        before = _cut(texts[: rows // 2])
        kept = np.mean(splits[: rows // 2][before == "test"] == "test")
        timing.print_row(
            [
                f"{rows:,}",
                f"{seconds:.1f}",
                f"{1e6 * seconds / rows:.0f}",
                f"{parted:.2%}",
                f"{kept:.1%}",
            ]
        )


if __name__ == "__main__":
    main()
