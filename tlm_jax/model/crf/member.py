"""The CRF as a member. A task of entities has it in place of the linear model and the baseline."""

from typing import TYPE_CHECKING

import numpy as np

from tlm_jax.kinds.chains import TagScores
from tlm_jax.model.array_member import ArrayMember, Arrays
from tlm_jax.model.crf import features, learning
from tlm_jax.model.linear.features import characters_in
from tlm_jax.model.member import CRF, Chunk, FitInputs
from tlm_jax.model.timing import costs
from tlm_jax.read.tasks import known
from tlm_jax.records import words
from tlm_jax.store.progress import log

if TYPE_CHECKING:
    from tlm_jax.model.onnx.graph import Value
    from tlm_jax.model.onnx.tokens import Tokens

_FEWEST_PASSES = 4
_MOST_MB = 10.0  # of training text, whose features take about 2 GB
_SHARE_OF_TIME = 0.6  # of what the network does not need


def _size(inputs: FitInputs) -> dict[str, int]:
    """Returns the `rows` and the `passes` that the time allows. No clock stops the work itself."""
    train = inputs.task.splits["train"]
    megabytes = characters_in(train.texts) / 1e6
    share = min(1.0, _MOST_MB / megabytes)
    passes = float(costs.CRF_PASSES)
    if budget := inputs.budget:
        seconds = _SHARE_OF_TIME * max(1, budget.left() - budget.reserved)
        needed = costs.seconds_for_crf(share * megabytes, train.scheme.outputs, budget.machine)
        passes *= min(1, seconds / needed)
        share *= min(1, passes / _FEWEST_PASSES)
    return {"rows": max(1, round(share * len(train))), "passes": max(_FEWEST_PASSES, int(passes))}


class Crf(ArrayMember):
    name = CRF
    title = "CRF"

    @classmethod
    def suits(cls, inputs: FitInputs) -> bool:
        return inputs.task.scheme.marks_spans

    @classmethod
    def learn(cls, inputs: FitInputs) -> Arrays:
        budget = inputs.budget
        step = budget.name_for(cls.name, inputs.run) if budget else ""
        size = budget.once(step, lambda: _size(inputs)) if budget else _size(inputs)
        train = inputs.task.splits["train"]
        if size["rows"] < len(train):
            log.warning(
                f"The CRF learns from only {size['rows']:,} of the {len(train):,} training rows, "
                "to keep within its time and memory."
            )
            train = train.take(np.random.default_rng(0).permutation(len(train))[: size["rows"]])
        found = inputs.chunk(train.texts).tokenized
        counts_N = found.words.counts_N
        table_VH = features.table_of(inputs.tokenizer)
        keys_WF = features.keys(table_VH, found)
        texts_W = np.unique(known.hashes_of(train.texts), return_inverse=True)[1].repeat(counts_N)
        keys = learning.known_keys(keys_WF, texts_W, train.scheme.outputs)
        kernel_RK, transitions_KK = learning.fit(
            learning.rows_of(keys, keys_WF),
            words.word_tags(found.words, train.labels, train.scheme),
            counts_N,
            (np.ones(len(train)) if train.weights is None else train.weights).repeat(counts_N),
            (len(keys) + 1, train.scheme.outputs),
            size["passes"],
        )
        kernel_RK = kernel_RK.astype(np.float16)
        return {"table": table_VH, "keys": keys, "kernel": kernel_RK, "transitions": transitions_KK}

    def outputs(self, chunk: Chunk) -> TagScores:
        arrays = self.arrays
        rows_WF = learning.rows_of(arrays["keys"], features.keys(arrays["table"], chunk.tokenized))
        scores_WK = np.zeros((len(rows_WF), len(arrays["transitions"])), np.float32)
        for rows_W in rows_WF.T:
            scores_WK += arrays["kernel"][rows_W]
        return TagScores(chunk.tokenized.words, scores_WK, arrays["transitions"])

    @property
    def transitions(self) -> np.ndarray:
        return self.arrays["transitions"]

    def to_graph(self, tokens: "Tokens") -> "Value":
        assert tokens.words
        graph = tokens.graph
        keys_BWF = features.keys_in_graph(self.arrays["table"], tokens.words)
        rows_BWF = graph.place_among(self.arrays["keys"], keys_BWF)
        weights_BWFK = graph.lookup(self.arrays["kernel"], rows_BWF)
        return graph.op("ReduceSum", weights_BWFK, [2], keepdims=0)
