"""A pretrained encoder, fine-tuned in PyTorch for so many seconds, as a careful user would.

It has a linear head on the mean of the tokens, and reads a pair as one text. The rate follows the
clock: a warm-up, and then a linear decay that ends with the time or with the tenth pass.
"""

import time
from collections.abc import Iterator

import numpy as np
import torch
import transformers
from torch.nn import functional

from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model import mixing
from tlm_jax.model.scoring.split import Split
from tlm_jax.store.runners import Resources

_RATE = 1e-4
_HEAD_RATE = 1e-3
_WARMUP = 0.1
_BATCH_TOKENS = (384, 2048)
_WANTED_STEPS = 1000
_LENGTH = 256
_MOST_PASSES = 10
_FEWEST_STEPS = 100
_MOST_SCORINGS = 3
_SCORING_SHARE = 0.1  # of the time, unless one scoring of dev takes more


class Classifier(torch.nn.Module):
    def __init__(self, name: str, outputs: int) -> None:
        super().__init__()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.encoder = transformers.AutoModel.from_pretrained(name)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, outputs)

    def tokenized(self, split: Split) -> list[dict[str, list[int]]]:
        columns = self.tokenizer(list(split.texts), truncation=True, max_length=_LENGTH)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def forward(self, rows: list[dict[str, list[int]]]) -> torch.Tensor:
        inputs = self.tokenizer.pad(rows, return_tensors="pt")
        mask = inputs["attention_mask"][..., None]
        return self.head((self.encoder(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1))

    @torch.no_grad()
    def predict(self, rows: list[dict[str, list[int]]]) -> np.ndarray:
        self.eval()
        found = np.empty((len(rows), self.head.out_features), np.float32)
        by_length = np.argsort([len(row["input_ids"]) for row in rows])
        for numbers in np.array_split(by_length, 1 + len(rows) // 32):
            found[numbers] = self([rows[number] for number in numbers])
        self.train()
        return found


def _batches(lengths: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Yields texts of like length without end, so that little is padding."""
    random = np.random.default_rng(0)
    while True:
        for pool in np.array_split(
            random.permutation(len(lengths)), 1 + len(lengths) // (50 * size)
        ):
            batches = np.array_split(pool[np.argsort(lengths[pool])], -(-len(pool) // size))
            yield from (batches[number] for number in random.permutation(len(batches)))


def _loss(scheme: Scheme, outputs: torch.Tensor, targets: np.ndarray) -> torch.Tensor:
    wanted = torch.as_tensor(targets)
    if not scheme.labels:
        return functional.mse_loss(outputs[:, 0], wanted.float().flatten())
    if scheme.takes_lists:
        return functional.binary_cross_entropy_with_logits(outputs, wanted.float())
    return functional.cross_entropy(outputs, wanted.long())


def outputs(
    name: str, splits: dict[str, Split], metric: str, seconds: float
) -> dict[str, np.ndarray]:
    """Returns the outputs for dev and test of the weights that were best on dev."""
    deadline = time.monotonic() + seconds
    torch.manual_seed(0)
    torch.set_num_threads(Resources().cores)
    train = splits["train"]
    model = Classifier(name, train.scheme.outputs)
    rows = {key: model.tokenized(split) for key, split in splits.items()}
    lengths = {key: np.array([len(row["input_ids"]) for row in its]) for key, its in rows.items()}

    model.predict(rows["dev"][:4])  # the first call is slow
    timed = np.argsort(lengths["dev"])[len(rows["dev"]) // 2 :][:31]  # which need little padding
    began = time.monotonic()
    model.predict([rows["dev"][number] for number in timed])
    a_token = (time.monotonic() - began) / lengths["dev"][timed].sum()
    a_scoring = a_token * lengths["dev"].sum()
    scorings = int(np.clip(_SCORING_SHARE * seconds / a_scoring, 1, _MOST_SCORINGS))
    scoring = scorings * a_scoring + a_token * lengths["test"].sum()
    allowed = max(1.0, deadline - time.monotonic() - scoring)
    tokens = min(allowed / (3 * a_token), _MOST_PASSES * lengths["train"].sum())
    size = max(2, round(np.clip(tokens / _WANTED_STEPS, *_BATCH_TOKENS) / lengths["train"].mean()))
    most_steps = max(_FEWEST_STEPS, _MOST_PASSES * len(train) / size)

    groups = [{"params": model.encoder.parameters()}, {"params": model.head.parameters()}]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
    targets = train.targets
    spent = done = 0.0
    best = -np.inf
    for step, numbers in enumerate(_batches(lengths["train"], size), 1):
        began = time.monotonic()
        share = min(max(done, 0.002) / _WARMUP, (1 - done) / (1 - _WARMUP))
        for group, rate in zip(optimizer.param_groups, (_RATE, _HEAD_RATE), strict=True):
            group["lr"] = share * rate
        optimizer.zero_grad()
        _loss(train.scheme, model([rows["train"][n] for n in numbers]), targets[numbers]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        spent += time.monotonic() - began
        before = done
        done = min(1.0, max(spent / allowed, step / most_steps))
        if int(scorings * done) > int(scorings * before):
            on_dev = model.predict(rows["dev"])
            if (score := mixing.score_alone(on_dev, splits["dev"], metric)) >= best:
                best = score
                kept = on_dev, {key: value.clone() for key, value in model.state_dict().items()}
        if done == 1:
            break
    model.load_state_dict(kept[1])
    return {"dev": kept[0], "test": model.predict(rows["test"])}
