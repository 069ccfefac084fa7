"""Made-up sentences from so many words that no two are alike by chance."""

import itertools

SYLLABLES = [a + b for a in "bdfklmnprstv" for b in "aeiou"]
WORDS = ["".join(parts) for parts in itertools.product(SYLLABLES, repeat=2)]


def sentence(rng, words=10):
    return " ".join(rng.choices(WORDS, k=words)).capitalize() + "."


def rows(rng, count, classes="ab"):
    """Their labels are drawn by chance, so only a leak can lift a score."""
    return [{"text": sentence(rng), "label": rng.choice(classes)} for _ in range(count)]
