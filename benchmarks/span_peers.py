"""The taggers that `benchmarks.spans` compares with. Each gives IOB2 tags for dev and test."""

import copy
import random
import re
import tempfile
import time
from collections.abc import Callable
from typing import Any

from seqeval.metrics import f1_score

Sentence = tuple[list[str], list[str]]  # its words, and their tags
Splits = dict[str, list[Sentence]]
Tagger = Callable[[list[Sentence]], list[list[str]]]

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_SCORINGS = 5  # of dev, of which the best is kept


def f1(tagger: Tagger, sentences: list[Sentence]) -> float:
    return 100 * f1_score([tags for _, tags in sentences], tagger(sentences))


def _features(words: list[str]) -> list[list[str]]:
    padded = ["<s>", "<s>", *words, "</s>", "</s>"]
    lower = [word.lower() for word in padded]
    shapes = [re.sub(r"\d", "d", re.sub("[A-Z]", "X", re.sub("[a-z]", "x", w))) for w in padded]
    shapes = [re.sub(r"(.)\1+", r"\1\1", shape) for shape in shapes]
    return [
        [
            "bias",
            *(f"word{k}={lower[i + k]}" for k in range(-2, 3)),
            *(f"shape{k}={shapes[i + k]}" for k in range(-1, 2)),
            *(f"pair{k}={lower[i + k]} {lower[i + k + 1]}" for k in (-1, 0)),
            *(f"prefix={lower[i][:n]}" for n in range(1, 5)),
            *(f"suffix={lower[i][-n:]}" for n in range(1, 5)),
        ]
        for i in range(2, len(words) + 2)
    ]


def crfsuite(splits: Splits, seconds: float) -> Tagger:
    """python-crfsuite on words, affixes and shapes. It needs far less than the time."""
    import pycrfsuite

    trainer = pycrfsuite.Trainer(verbose=False)
    for words, tags in splits["train"]:
        trainer.append(_features(words), tags)
    trainer.set_params({"c1": 0.1, "c2": 0.1, "max_iterations": 100})
    tagger = pycrfsuite.Tagger()
    with tempfile.NamedTemporaryFile() as file:
        trainer.train(file.name)
        tagger.open(file.name)
    return lambda sentences: [tagger.tag(_features(words)) for words, _ in sentences]


def spacy_ner(splits: Splits, seconds: float) -> Tagger:
    """spaCy's NER from scratch, with its default network. Dev is scored after each epoch."""
    import spacy
    from spacy.tokens import Doc
    from spacy.training import Example

    end = time.monotonic() + seconds
    spacy.util.fix_random_seed(0)
    nlp = spacy.blank("en")
    ner = nlp.add_pipe("ner")
    examples = [
        Example(Doc(nlp.vocab, words), Doc(nlp.vocab, words, ents=tags))
        for words, tags in splits["train"]
    ]

    def tagger(sentences: list[Sentence]) -> list[list[str]]:
        docs = ner.pipe(Doc(nlp.vocab, words) for words, _ in sentences)
        return [[f"{t.ent_iob_}-{t.ent_type_}" if t.ent_type_ else "O" for t in d] for d in docs]

    optimizer = nlp.initialize(lambda: examples)
    best = -1.0, b""
    while time.monotonic() < end:
        random.shuffle(examples)
        for batch in spacy.util.minibatch(examples, 32):
            if time.monotonic() < end:
                nlp.update(batch, sgd=optimizer, drop=0.1)
        best = max(best, (f1(tagger, splits["dev"]), ner.to_bytes()))
    ner.from_bytes(best[1])
    return tagger


def minilm(splits: Splits, seconds: float) -> Tagger:
    """all-MiniLM-L6-v2, fine-tuned in PyTorch with a rate that falls to 0 as the time ends."""
    import torch
    import transformers

    began = time.monotonic()
    transformers.set_seed(0)
    names = sorted({tag for _, tags in splits["train"] for tag in tags})
    tokenizer = transformers.AutoTokenizer.from_pretrained(_MINILM)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        _MINILM, num_labels=len(names)
    )

    def encoded(batch: list[Sentence]) -> tuple[Any, list[dict[int, int]]]:
        """Returns the inputs, and for each sentence the first token of each of its words."""
        words = [words for words, _ in batch]
        inputs = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        places = (reversed(list(enumerate(inputs.word_ids(row)))) for row in range(len(batch)))
        return inputs, [{word: at for at, word in its if word is not None} for its in places]

    @torch.no_grad()
    def tagger(sentences: list[Sentence]) -> list[list[str]]:
        model.eval()
        found = []
        for start in range(0, len(sentences), 8):
            inputs, firsts = encoded(batch := sentences[start : start + 8])
            best = model(**inputs).logits.argmax(-1).tolist()
            for (words, _), its, first in zip(batch, best, firsts, strict=True):
                found.append(
                    [names[its[first[i]]] if i in first else "O" for i in range(len(words))]
                )
        return found

    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    best: tuple[float, Any] = -1.0, None
    batches: list[list[Sentence]] = []
    for scoring in range(1, _SCORINGS + 1):
        model.train()
        while (share := (time.monotonic() - began) / seconds) < scoring / _SCORINGS:
            if not batches:  # sentences of like length share one, which saves padding
                rows = sorted(splits["train"], key=lambda s: len(s[0]) * random.uniform(0.8, 1.2))
                batches = [rows[start : start + 16] for start in range(0, len(rows), 16)]
                random.shuffle(batches)
            inputs, firsts = encoded(batch := batches.pop())
            labels = torch.full_like(inputs["input_ids"], -100)
            for row, (first, (_, tags)) in enumerate(zip(firsts, batch, strict=True)):
                labels[row, list(first.values())] = torch.tensor(
                    [names.index(tags[i]) for i in first]
                )
            optimizer.param_groups[0]["lr"] = 1.5e-4 * min(10 * share, (1 - share) / 0.9)
            model(**inputs, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        if (score := f1(tagger, splits["dev"])) > best[0]:
            best = score, copy.deepcopy(model.state_dict())
    model.load_state_dict(best[1])
    return tagger


PEERS = {"crfsuite": crfsuite, "spacy": spacy_ner, "minilm": minilm}
