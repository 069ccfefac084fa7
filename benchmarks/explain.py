"""How faithful a model's explanations are on a task's test texts, and what they cost.

It deletes the three phrases of each explanation, and beside that as many words at random.
"""

import argparse
import re

import numpy as np

import tlm_jax
from benchmarks import timing
from tlm_jax.config import schema
from tlm_jax.read.tasks import reading


def _without_phrases(text: str, phrases: list[str]) -> str:
    for phrase in phrases:
        text = re.sub(rf"(?<!\w){re.escape(phrase)}(?!\w)", "", text, count=1)
    return text


def _without_any(text: str, count: int, random: np.random.Generator) -> str:
    words = text.split()
    return " ".join(words[n] for n in sorted(random.permutation(len(words))[count:]))


def _row(run: str, source: str, rows: int) -> list[str]:
    model = tlm_jax.load(run)
    random = np.random.default_rng(0)
    task = reading.read_task(source, schema.TaskOptions())
    texts = random.permutation([e.text for e in task.splits["test"]])[:rows].tolist()
    answers = model.predict(texts, explain=3)

    def fall(changed: list[str]) -> float:
        pairs = zip(answers, model.predict(changed), strict=True)
        by_label = ((a["label"], a["probabilities"], b["probabilities"]) for a, b in pairs)
        return float(np.mean([old[label] - new.get(label, 0) for label, old, new in by_label]))

    phrases = [[why["text"] for why in answer["explanation"]] for answer in answers]
    counts = [len(" ".join(its).split()) for its in phrases]
    ours = fall(list(map(_without_phrases, texts, phrases)))
    chance = fall([_without_any(*pair, random) for pair in zip(texts, counts, strict=True)])
    contenders = {
        "plain": lambda: model.predict(texts),
        "explained": lambda: model.predict(texts, explain=3),
    }
    seconds = timing.take_turns(contenders, 3)
    cost = seconds["explained"] / seconds["plain"]
    falls = [f"{ours:.3f}", f"{chance:.3f}", f"{ours / chance:.1f}"]
    return [task.name, f"{np.mean(counts):.1f}", *falls, f"{cost:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="RUN,TASK")
    parser.add_argument("--rows", type=int, default=500)
    flags = parser.parse_args()
    timing.print_header("task", "words deleted", "fall", "at random", "ratio", "cost")
    for case in flags.cases:
        timing.print_row(_row(*case.rsplit(",", 1), flags.rows))


if __name__ == "__main__":
    main()
