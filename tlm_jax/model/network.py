"""The network as a member: one of our checkpoints, or an imported model."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from tlm_jax.config import scaling
from tlm_jax.config.schema import DeviceOptions
from tlm_jax.errors import TlmError
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.scheme import Array, Scheme
from tlm_jax.model.familiarity import Familiarity
from tlm_jax.model.member import NETWORK, Chunk, FitInputs, Member
from tlm_jax.model.mixing import Mix
from tlm_jax.model.model import Model
from tlm_jax.model.runs.description import Description
from tlm_jax.model.runs.run import Run
from tlm_jax.network.network import Network, Weights, head_name
from tlm_jax.network.runtime import devices
from tlm_jax.network.runtime import mesh as meshes
from tlm_jax.network.spec import Spec
from tlm_jax.network.training import checkpoints, stages
from tlm_jax.network.training.evaluation import Evaluator
from tlm_jax.records.packing import Layout
from tlm_jax.records.store import InMemory, Record
from tlm_jax.records.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tlm_jax.model.onnx.graph import Value
    from tlm_jax.model.onnx.tokens import Tokens

_FEWEST_FAMILIAR_CLASSES = 10  # it was measured on intents, and fewer classes may not spread out
_FEWEST_FAMILIAR_ROWS = 25  # of a class, on average
_MOST_FAMILIAR_ROWS = 10_000
_FAMILIARITY_FLOPS = 2.5e11  # a few seconds of a core
_SHORTEST_ROW = 64
_TOKENS_A_DEVICE = {"cpu": 2048}  # small enough for the caches; an accelerator gets 16 times that


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _saved(run: Run) -> str:
    """Lists the run's checkpoints, for a message."""
    saved = {stage: checkpoints.saved_steps(run.path, stage) for stage in stages.STAGES}
    return ", ".join(f"{stage}/{step}" for stage, steps in saved.items() for step in steps)


def _default_stage(run: Run, encoder: bool) -> str:
    results = run.results
    if not results:
        raise TlmError(
            f"The run {run.path} is unfinished. Run its command again, or name one of its "
            f"checkpoints, as RUN/checkpoints/STAGE/STEP ({_saved(run) or 'it has none yet'})."
        )
    if not results["stages"] and "tasks" not in results:
        raise TlmError(
            f"The run {run.path} has no network, as its minutes were enough only for the linear "
            "model or the CRF. Fit it again with more."
        )
    shared = [name for name in results["stages"] if stages.STAGES[name].shared]
    if encoder and shared:
        return shared[-1]
    if "tasks" in results:
        names = ", ".join(run.of_task(name).path for name in results["tasks"])
        raise TlmError(f"This run has several tasks. Name one: {names}.")
    return stages.LAST


def find_checkpoint(
    run: Run, stage: str | None = None, step: int | None = None, *, encoder: bool = False
) -> tuple[str, int]:
    """Returns the stage and step that are named, or else those of the run's best classifier.

    With `encoder`, the default is the last checkpoint of the shared stages, if the run had any.
    """
    stage = stage or _default_stage(run, encoder)
    saved = checkpoints.saved_steps(run.path, stage)
    if step is None and stage == stages.LAST:
        step = run.results.get("best_step")
    if step is None and saved:
        step = saved[-1]
    if step not in saved:
        raise TlmError(
            f"The run {run.path} has no checkpoint {stage}/{'' if step is None else step}. "
            f"It has {_saved(run) or 'none'}. Was it only partly copied?"
        )
    return stage, step


@dataclasses.dataclass(eq=False)
class TrainedNetwork(Member):
    """
    Attributes:
        source: what it was opened from, for messages.
        schemes: one for each head.
        identity: changes when the weights do, and not when they move.
        read: gives NumPy arrays under `encoder`, and under `mlm` and `heads` if it has them.
        length: the most tokens in one of its rows.
        windows: whether it reads a longer text in windows, or only the start of it.
        held_out, training: the outputs and the facts of the job that has just trained it.
    """

    source: str
    spec: Spec
    schemes: tuple[Scheme, ...]
    identity: str
    read: Callable[[], Weights]
    length: int
    windows: bool = False
    held_out: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    training: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_checkpoint(cls, run: Run, stage: str, step: int) -> Self:
        stored = Description.load(run)
        network = Network.of(stored.spec, stored.schemes, stages.STAGES[stage].has_mlm)
        return cls(
            source=run.path,
            spec=stored.spec,
            schemes=stored.schemes,
            identity=f"run {run.folder.fingerprint}, {stage} step {step}",
            read=lambda: checkpoints.read_weights(run.path, stage, step, network.shapes),
            length=stored.length,
            windows=run.config["rows.windows"],
        )

    @classmethod
    def fit(cls, inputs: FitInputs) -> Self | None:
        if not inputs.trainer:
            return None
        outputs, facts = inputs.trainer.train(inputs.task, inputs.run)
        network = cls.of_checkpoint(inputs.run, stages.LAST, facts["best_step"])
        return dataclasses.replace(network, held_out=outputs, training=facts)

    @classmethod
    def load(cls, model: Model) -> Self:
        assert model.run
        return cls.of_checkpoint(model.run, *find_checkpoint(model.run))

    def save(self, run: Run) -> None:
        """Training has stored it already, as a checkpoint."""

    def held_out_outputs(self, split: str, inputs: FitInputs) -> np.ndarray:
        return self.held_out[split]

    def facts(self) -> dict[str, Any]:
        return self.training

    def weights(self, mix: Mix | None = None) -> Weights:
        """Reads the weights. The task head takes over a `mix` of which this is the only member."""
        weights = self.read()
        for path, array in jax.tree.leaves_with_path(weights):
            if not np.isfinite(array).all():
                raise TlmError(
                    f"{self.source} has weights that are NaN or infinite, the first in "
                    f"{jax.tree_util.keystr(path, simple=True, separator='/')}. It is damaged, or "
                    "its training diverged. Restore it from a copy, or train it again."
                )
        if mix is None or (mix.weights[NETWORK], mix.bias) == (1, 0):
            return weights
        head = weights["heads"][head_name(0)]
        out = {name: array * mix.weights[NETWORK] for name, array in head["out"].items()}
        out["bias"] = out["bias"] + np.array(mix.bias, out["bias"].dtype)
        return weights | {"heads": {head_name(0): head | {"out": out}}}

    @functools.cached_property
    def _mesh(self) -> Mesh:
        devices.prepare()
        devices.enable_compilation_cache()
        return meshes.data_parallel(jax.local_devices())

    @functools.cached_property
    def on_devices(self) -> Weights:
        """The weights that predicting needs, which are read on first use."""
        mesh = self._mesh
        weights = self.weights()
        return meshes.put_weights({k: weights[k] for k in weights.keys() - {"mlm"}}, mesh)

    @property
    def size_in_bytes(self) -> int:
        return sum(array.nbytes for array in jax.tree.leaves(self.on_devices))

    @property
    def _tokens_a_batch(self) -> int:
        platform = self._mesh.devices.flat[0].platform
        return self._mesh.size * _TOKENS_A_DEVICE.get(platform, 16 * _TOKENS_A_DEVICE["cpu"])

    def _evaluator(self, schemes: Sequence[Scheme]) -> Evaluator:
        # float32 on any device, so that a model gives the same answers everywhere.
        options = DeviceOptions(dtype="float32", attention="plain")
        execution, _ = devices.choose_execution(options, self.spec, self._mesh, ())
        return Evaluator(Network.of(self.spec, schemes, False, execution), self._mesh)

    @functools.cached_property
    def _classifier(self) -> Evaluator:
        return self._evaluator(self.schemes)

    @functools.cached_property
    def _pooler(self) -> Evaluator:
        return self._evaluator(())

    def token_logits(self, texts: Sequence[list[int]], tokenizer: Vocabulary) -> np.ndarray:
        """Returns a tagger's outputs for each token of each text in turn."""
        layout = Layout(self.length, True, tokenizer.pad or 0, tokenizer.sep, self.schemes[0], True)
        is_little = sum(map(len, texts)) <= 4 * self.length
        size = 1 if is_little else max(1, self._tokens_a_batch // self.length)
        examples = InMemory(list(map(Record, texts)))
        return self._classifier.outputs(self.on_devices, examples, layout, size)

    def outputs(self, chunk: Chunk) -> Array:
        if chunk.marks_spans:
            assert chunk.tokenizer
            return chunk.tokenized.tag_scores(self.token_logits(chunk.tokens, chunk.tokenizer))
        return self._run(self._classifier, self.on_devices, chunk)

    def vectors(self, chunk: Chunk) -> np.ndarray:
        """Returns [N, D]: what a task head reads."""
        return self._run(self._pooler, {"encoder": self.on_devices["encoder"]}, chunk)

    def familiarity(self, inputs: FitInputs) -> Familiarity | None:
        """Fits one for a task of many classes, from as many of its texts as are quick to read."""
        train, dev = (inputs.task.splits[name] for name in ("train", "dev"))
        scheme = train.scheme
        has_one_class = not (scheme.takes_lists or scheme.marks_spans)
        if not has_one_class or len(scheme.labels) < _FEWEST_FAMILIAR_CLASSES or inputs.task.folds:
            return None
        spec = self.spec
        a_token = scaling.flops_a_token(spec.layers, spec.width, spec.mlp_width, self.length) / 3
        sample = inputs.chunk(train.take(train.even_rows(200)).texts)
        a_text = a_token * np.mean([len(tokens) for tokens in sample.tokens])
        rows = min(_MOST_FAMILIAR_ROWS, len(train), int(_FAMILIARITY_FLOPS / a_text))
        if rows < _FEWEST_FAMILIAR_ROWS * len(scheme.labels) or len(dev.counted) < 100:
            return None
        dev = dev.take(dev.counted)
        samples = train.take(train.even_rows(rows)), dev.take(dev.even_rows(max(100, rows // 8)))
        chunks = (inputs.chunk(its.texts) for its in samples)
        return Familiarity.fit(*map(self.vectors, chunks))

    def to_graph(self, tokens: "Tokens") -> "Value":
        from tlm_jax.model.onnx import network  # it needs the extra

        if tokens.words:
            return network.tag_logits(tokens, self.spec, self.weights(), self.length)
        return network.logits(tokens, self.spec, self.weights(), self.length, self.windows)

    def _run(self, evaluator: Evaluator, weights: Weights, chunk: Chunk) -> np.ndarray:
        """Packs texts of like length into rows of like length, which wastes little."""
        tokenizer = chunk.tokenizer
        assert tokenizer
        groups: dict[tuple[int, bool], list[int]] = {}
        for number, (text, ids) in enumerate(zip(chunk.texts, chunk.tokens, strict=True)):
            length = min(self.length, max(_SHORTEST_ROW, _power_of_two(len(ids))))
            groups.setdefault((length, not isinstance(text, str)), []).append(number)
        outputs = np.empty((len(chunk.texts), evaluator.width), np.float32)
        for (length, paired), numbers in groups.items():
            scheme = Classification(paired=paired)  # with no labels, a layout reads nothing else
            windows = self.windows and not paired
            layout = Layout(length, True, tokenizer.pad or 0, tokenizer.sep, scheme, windows)
            size = max(1, self._tokens_a_batch // length) if len(numbers) > 4 else 1
            examples = InMemory([Record(chunk.tokens[number]) for number in numbers])
            outputs[numbers] = evaluator.outputs(weights, examples, layout, size)
        return outputs
