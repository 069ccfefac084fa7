"""Made-up texts with entities, which a tiny model can learn from their company and their case."""

import random

from tests import prose, support

_FRAMES = {
    "PER": ["ask {}", "met {} there", "a letter from {} came"],
    "LOC": ["flew to {}", "lives in {} now"],
}
THAI = "กขคงจฉชซดตถทนบปผพฟมยรลวสหอ"


def _name(rng):
    return " ".join(
        word.capitalize() for word in rng.choices(prose.WORDS[::9], k=rng.randint(1, 3))
    )


def example(rng, clauses=None):
    """Returns a text, and its spans as (start, end, type)."""
    text = " ".join(rng.choices(prose.WORDS[::9], k=3))
    spans = []
    for _ in range(rng.randint(0, 2) if clauses is None else clauses):
        label = rng.choice(list(_FRAMES))
        before, after = rng.choice(_FRAMES[label]).split("{}")
        text += f", {before}"
        spans.append((len(text), len(text := text + _name(rng)), label))
        text += after
    return text + " .", spans


def thai_example(rng):
    """No space shows where the name is, but a title comes before it and a verb after."""
    opening, name, ending = ("".join(rng.choices(THAI, k=rng.randint(3, 6))) for _ in range(3))
    start = len(opening) + 3
    return f"{opening}เฮา{name}ไฝ{ending}", [(start, start + len(name), "PER")]


def examples(count, seed, make=example):
    rng = random.Random(seed)
    return [make(rng) for _ in range(count)]


def write_task(folder, make=example, sizes=(300, 60, 60)):
    for seed, (split, count) in enumerate(zip(("train", "dev", "test"), sizes, strict=True)):
        rows = ({"text": text, "spans": spans} for text, spans in examples(count, seed, make))
        support.write_jsonl(folder / f"{split}.jsonl", rows)
    return folder


def triples(prediction):
    return [(span["start"], span["end"], span["label"]) for span in prediction["spans"]]


def f1(predictions, truths):
    pairs = [(set(triples(p)), set(true)) for p, true in zip(predictions, truths, strict=True)]
    return 200 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)
