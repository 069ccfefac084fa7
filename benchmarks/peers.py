"""What a user might pick in place of `tlm fit`. Each is tuned on dev, and guesses for test."""

import contextlib
import re
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import linear_model, multiclass, pipeline, preprocessing, svm
from sklearn.feature_extraction.text import TfidfVectorizer

from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.model import mixing
from tlm_jax.model.scoring.split import Split
from tlm_jax.records.vocabulary import TextOrPair
from tlm_jax.store.runners import Resources

Splits = dict[str, Split]
Embed = Callable[[list[str]], np.ndarray]

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_COSTS = (0.001, 0.01, 0.1, 1.0)  # on standardised features


def _best_guess(tries: Sequence[dict[str, np.ndarray]], splits: Splits, metric: str) -> np.ndarray:
    """Of outputs for dev and test. They get thresholds from dev, as ours do."""
    dev = splits["dev"]
    mixes = [mixing.fit({"peer": outputs["dev"]}, dev, metric) for outputs in tries]
    scores = [
        mixing.score(m, {"peer": o["dev"]}, dev, metric) for m, o in zip(mixes, tries, strict=True)
    ]
    best = int(np.argmax(scores))
    return mixes[best].guess(dev.scheme, {"peer": tries[best]["test"]})


def _features(embed: Embed, split: Split) -> np.ndarray:
    if not split.scheme.paired:
        return embed([str(text) for text in split.texts])
    first, second = (
        preprocessing.normalize(embed(list(s))) for s in zip(*split.texts, strict=True)
    )
    return np.column_stack([abs(first - second), first * second, (first * second).sum(1)])


def _with_linear_head(embed: Embed, splits: Splits, metric: str) -> np.ndarray:
    train = splits["train"]
    scheme = train.scheme
    features = {name: _features(embed, split) for name, split in splits.items()}
    scaler = preprocessing.StandardScaler().fit(features["train"])
    features = {name: scaler.transform(its) for name, its in features.items()}
    if scheme.paired:  # or the one cosine would be regularised like each of 768 other numbers
        for its in features.values():
            its[:, -1] *= 30

    def outputs(cost: float) -> dict[str, np.ndarray]:
        if isinstance(scheme, Regression):
            ridge = linear_model.Ridge(10 / cost).fit(features["train"], train.targets[:, None])
            return {name: ridge.predict(its).reshape(-1, 1) for name, its in features.items()}
        head = linear_model.LogisticRegression(C=cost, max_iter=300)
        if isinstance(scheme, Multilabel):
            head = multiclass.OneVsRestClassifier(head).fit(features["train"], train.targets)
            return {name: head.decision_function(its) for name, its in features.items()}
        head.fit(features["train"], train.targets)
        return {name: head.predict_log_proba(its).clip(-50) for name, its in features.items()}

    return _best_guess([outputs(cost) for cost in _COSTS], splits, metric)


def frozen_minilm(splits: Splits, metric: str, flags: Namespace) -> np.ndarray:
    """Pretrained."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModel.from_pretrained(MINILM)

    @torch.no_grad()
    def embed(texts: list[str]) -> np.ndarray:
        vectors = np.empty((len(texts), model.config.hidden_size), np.float32)
        by_length = np.argsort(list(map(len, texts)))
        for rows in np.array_split(by_length, 1 + len(texts) // 32):
            batch = [texts[row] for row in rows]
            inputs = tokenizer(
                batch, padding=True, truncation=True, max_length=256, return_tensors="pt"
            )
            mask = inputs["attention_mask"][..., None]
            vectors[rows] = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        return preprocessing.normalize(vectors)

    return _with_linear_head(embed, splits, metric)


def tuned_minilm(splits: Splits, metric: str, flags: Namespace) -> np.ndarray:
    """Pretrained, and fine-tuned for the same minutes as `tlm fit`."""
    from benchmarks import tuned_peer

    outputs = tuned_peer.outputs(MINILM, splits, metric, 60 * flags.minutes)
    return _best_guess([outputs], splits, metric)


def _single_labels(splits: Splits) -> bool:
    scheme = splits["train"].scheme
    return bool(scheme.labels) and not (scheme.paired or scheme.takes_lists)


def setfit(splits: Splits, metric: str, flags: Namespace) -> np.ndarray | None:
    """Pretrained, and tuned on pairs as in its paper, unless the minutes end first."""
    if not _single_labels(splits):
        return None
    deadline = time.monotonic() + 0.9 * 60 * flags.minutes
    import datasets
    import setfit
    import transformers

    class InTime(transformers.TrainerCallback):
        def on_step_end(self, arguments: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop |= time.monotonic() > deadline

    train = splits["train"]
    rows = datasets.Dataset.from_dict({"text": train.texts, "label": train.truth.tolist()})
    model = setfit.SetFitModel.from_pretrained(MINILM)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        options = setfit.TrainingArguments(
            folder, num_iterations=20, save_strategy="no", report_to="none"
        )
        setfit.Trainer(model, options, rows, callbacks=[InTime()]).train()
    return np.asarray(model.predict(list(splits["test"].texts)))


def linear_svm(splits: Splits, metric: str, flags: Namespace) -> np.ndarray | None:
    """On TF-IDF of words and of runs of characters, with the default cost."""
    if not _single_labels(splits):
        return None
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = pipeline.make_pipeline(pipeline.make_union(words, runs), svm.LinearSVC(random_state=0))
    return model.fit(splits["train"].texts, splits["train"].truth).predict(splits["test"].texts)


def model2vec(splits: Splits, metric: str, flags: Namespace) -> np.ndarray:
    """Pretrained."""
    from model2vec import StaticModel

    model = StaticModel.from_pretrained(flags.static_model)
    return _with_linear_head(model.encode, splits, metric)


def _line(text: TextOrPair) -> str:
    """Lower case, with punctuation apart, as fastText's tutorial advises."""
    whole = text if isinstance(text, str) else " | ".join(text)
    return " ".join(re.findall(r"\w+|\S", whole.lower()))


def _tuned_fasttext(**options: Any) -> Any:
    """Its threads race, so the rate that won a trial can diverge in the last training."""
    import fasttext

    for _ in range(2):
        with contextlib.suppress(RuntimeError):
            return fasttext.train_supervised(**options)
    return fasttext.train_supervised(**options)


def fasttext(splits: Splits, metric: str, flags: Namespace) -> np.ndarray | None:
    """With its own tuning. It has no regression."""
    scheme = splits["train"].scheme
    if isinstance(scheme, Regression):
        return None
    with tempfile.TemporaryDirectory() as folder:
        for name in ("train", "dev"):
            split = splits[name]
            order = np.random.default_rng(0).permutation(len(split))  # it does not shuffle
            lines = (
                "".join(f"__label__{n} " for n in split.labels[row]) + _line(split.texts[row])
                for row in order
            )
            Path(folder, name).write_text("\n".join(lines) + "\n", "utf-8")
        model = _tuned_fasttext(
            input=f"{folder}/train",
            autotuneValidationFile=f"{folder}/dev",
            autotuneDuration=flags.autotune_seconds,
            thread=Resources().cores,
            verbose=0,
            **({"loss": "ova"} if isinstance(scheme, Multilabel) else {}),
        )
    outputs = {}
    for name in ("dev", "test"):
        chances = np.full((len(splits[name]), scheme.outputs), 1e-6)
        found = model.predict([_line(text) for text in splits[name].texts], k=-1)
        for row, labels, its_chances in zip(chances, *found, strict=True):
            row[[int(label.removeprefix("__label__")) for label in labels]] = its_chances
        chances = chances.clip(1e-6, 1 - 1e-6)
        outputs[name] = np.log(
            chances / (1 - chances) if isinstance(scheme, Multilabel) else chances
        )
    return _best_guess([outputs], splits, metric)


PEERS = {
    "fastText": fasttext,
    "model2vec": model2vec,
    "MiniLM": frozen_minilm,
    "MiniLM-tuned": tuned_minilm,
    "SetFit": setfit,
    "SVM": linear_svm,
}
