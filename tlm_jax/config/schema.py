"""Every config key with its default, declared once. The defaults are the recipe `quick`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tlm_jax import kinds
from tlm_jax.config.architectures import ARCHITECTURES
from tlm_jax.store.runners import DEFAULT_MEMORY_GB

Paths = tuple[str, ...]

FIT_RECIPE = "fit"  # its runs are kept small: their data steps are made in the cache


def key(default: Any, doc: str, **rules: Any) -> Any:
    """Declares a key.

    Rules:
        choices: the values that it takes.
        low, high: inclusive bounds. `above` and `below` are exclusive.
        free: it may change when a run is resumed, because the records or the weights vouch for
            it or because it leaves the updates as they are.
        remembered: though free, it shapes the data, so a resumed run keeps it by default.
        open: the value that leaves the key to the job, which stores what it chose.
        internal: only a stored folder sets it.

    A new key needs a line in `store/migrations.py`.
    """
    return dataclasses.field(default=default, metadata={"doc": doc, **rules})


@dataclasses.dataclass(frozen=True)
class CorpusOptions:
    path: Paths = key((), "Files, folders, globs, `gs://`, `hf://` or `tfds:NAME`.", free=True)
    text_column: str = key("", "The column of text; found by name if empty.", free=True)
    max_words: int = key(
        100, "Longest passage, in words; 0 keeps rows whole.", low=0, free=True, remembered=True
    )
    encoding: str = key("", "The files' encoding; detected if empty.", free=True)
    sheet: str = key("", "The sheet of a workbook; the active one if empty.", free=True)
    skip_bad_files: bool = key(False, "Leave out files that cannot be read.", free=True)


@dataclasses.dataclass(frozen=True)
class TaskOptions:
    path: Paths = key((), "A folder of splits, one file to split, or `tfds:NAME`.", free=True)
    more: Paths = key((), "Further labelled files of one task, whose rows join train.", free=True)
    text_column: str = key(
        "", "Names or numbers from 0, with commas; found by name if empty.", free=True
    )
    pair_column: str = key("", "Likewise, for a second text; `none` ignores one.", free=True)
    label_column: str = key("", "Likewise, for the label, or a 0/1 column for each.", free=True)
    group_column: str = key("", "Rows that share a value of it stay in one split.", free=True)
    date_column: str = key("", "Train on the earliest rows, and test on the latest.", free=True)
    weight_column: str = key("", "How much each training row counts.", free=True)
    label_separator: str = key("", "Splits a cell into several labels.", free=True)
    missing_labels: str = key(
        "auto",
        "The labels that mean no label, with commas, as in `-1,NA,[]`. If empty, none does.",
        free=True,
        remembered=True,
    )
    encoding: str = key("", "The files' encoding; detected if empty.", free=True)
    sheet: str = key("", "The sheet of a workbook; the active one if empty.", free=True)
    kind: str = key(
        "auto",
        "What the labels are.",
        choices=("auto", *kinds.KINDS),
        free=True,
        remembered=True,
    )
    split_seed: int = key(
        0, "Seeds the cutting of missing splits.", low=0, free=True, remembered=True
    )
    rules: int = key(
        3,
        "The version of the rules that read labels and cut splits.",
        choices=(1, 2, 3),
        free=True,
        remembered=True,
        internal=True,
    )
    metric: Paths = key(
        ("macro_f1",),
        "Picks the best checkpoint; one, or one for each task.",
        choices=kinds.METRICS,
    )
    class_weights: bool = key(False, "Weigh each class by the inverse of its frequency.")
    class_weight_power: float = key(
        1.0, "Those weights are raised to this power; 0.5 is milder.", low=0, high=1
    )
    balance_labels: bool = key(
        True,
        "With several labels, shrink ρ2 with their number, and for macro-F1 weigh the rare ones.",
    )
    score_trained_on: bool = key(
        False, "Score dev and test as they stand, with the texts that were trained on.", free=True
    )

    @property
    def finds_missing_labels(self) -> bool:
        """Whether it is left to the reader to tell which labels mean no label."""
        return self.missing_labels == "auto" and self.rules > 1


@dataclasses.dataclass(frozen=True)
class SelectionOptions:
    path: Paths = key((), "An existing SELECTION, or files of selected text.", free=True)
    method: str = key("bm25", "`none` trains on the task only.", choices=("bm25", "random", "none"))
    top_k: int | None = key(
        None,
        "Passages for each query. Unset: by the task's size, or all of `selection.path`.",
        low=1,
        open=None,
        free=True,
        remembered=True,
    )
    queries: str = key(
        "text",
        "Whole texts, or their top 20 RAKE phrases.",
        choices=("text", "rake"),
        free=True,
        remembered=True,
    )
    max_queries: int = key(
        0,
        "Of more training texts, an even sample are the queries; 0 takes all.",
        low=0,
        free=True,
        remembered=True,
    )
    overlap_words: int = key(
        12,
        "Leave out passages that hold a dev or test text, or so long a run of one; 0 keeps them.",
        low=0,
        free=True,
        remembered=True,
    )
    published: str = key(
        "", "Selected text with its task beside it, used when no path is given.", free=True
    )


@dataclasses.dataclass(frozen=True)
class VocabularyOptions:
    name: str = key("", "A hub name, folder or file; one is trained if empty.", free=True)
    prompt: str = key(
        "auto",
        "Put before every text. `auto` is the one that the model of `init_from` states, if any.",
        open="auto",
        free=True,
        remembered=True,
    )
    size: int = key(
        32768,
        "The most pieces to train. `plan` assumes it of a hub name.",
        low=64,
        free=True,
        remembered=True,
    )


@dataclasses.dataclass(frozen=True)
class VectorOptions:
    size: int = key(384, "Numbers in a word vector; 0 trains a plain table.", low=0)
    selected_mb: float = key(
        24.0,
        "The MB of the corpus, nearest to the task, that they are counted in; 0 takes it all.",
        low=0,
        high=320,
        free=True,
        remembered=True,
    )
    free_pieces: int = key(4096, "The commonest pieces, which get a trained vector too.", low=8)


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    arch: str = key("modern", "The encoder.", choices=tuple(ARCHITECTURES))
    layers: int = key(2, "Transformer layers.", low=1)
    width: int = key(128, "Hidden size.", low=2)
    heads: int = key(4, "Attention heads.", low=1)
    mlp_width: int = key(256, "Inner size of the MLP.", low=1)
    dropout: float = key(0.0, "Dropout on embeddings and residual branches.", low=0, below=1)
    attention_dropout: float = key(0.0, "Any of it rules out the fused kernels.", low=0, below=1)
    # The paper's authors use GELU, but stock BERT's head has tanh, so only tanh can be exported.
    head_activation: str = key("tanh", "In the task head of `bert`.", choices=("tanh", "gelu"))
    primed: bool = key(True, "Start some heads of a `modern` encoder on a token's neighbours.")
    local_layers: int = key(1, "The first layers that see only a window.", low=0)
    window: int = key(2, "Tokens that a local layer sees to either side.", low=1)


@dataclasses.dataclass(frozen=True)
class RowOptions:
    task_length: int = key(96, "Tokens in a row of the task.", low=8)
    external_length: int = key(64, "Tokens in a row of selected text.", low=8)
    packed: bool = key(True, "Fill rows with several texts, which do not attend to each other.")
    windows: bool = key(True, "Read all of a longer text, in windows whose outputs are averaged.")


@dataclasses.dataclass(frozen=True)
class StageOptions:
    """The keys that every stage has, with the joint stage's defaults."""

    steps: int = key(1400, "Optimiser updates.", low=0)
    batch_size: int = key(32, "Rows in an update, over all devices.", low=1)
    accumulation: int = key(1, "Passes that a batch is split into.", low=1, free=True)
    optimizer: str = key("muon", "`muon` uses AdamW outside the layers.", choices=("adamw", "muon"))
    muon_steps: int = key(
        3, "Iterations that even out an update. 3 are rougher and cheaper.", choices=(3, 5)
    )
    learning_rate: float = key(4e-3, "The peak rate.", above=0)
    warmup: float = key(0.05, "Share of the steps before the linear decay.", low=0, high=1)
    weight_decay: float = key(0.01, "On matrices only.", low=0)
    epsilon: float = key(1e-8, "Adam's epsilon.", above=0)
    beta2: float = key(0.98, "The decay of Adam's second moment.", low=0, below=1)
    centre_embeddings: bool = key(False, "Take the mean over tokens out of their updates.")
    clip_norm: float = key(1.0, "Bound on the gradient's norm; 0 for none.", low=0)


def _stage_key(name: str, default: Any) -> Any:
    return dataclasses.field(
        default=default, metadata=StageOptions.__dataclass_fields__[name].metadata
    )


@dataclasses.dataclass(frozen=True)
class JointOptions(StageOptions):
    rho1: int | None = key(
        None,
        "ρ1: batches of selected text for each of the task. Unset: by the task's size.",
        low=0,
        open=None,
    )
    # A short run must learn the task in this stage too, so ρ2 is low and its masking light.
    rho2: float = key(0.3, "ρ2: weight of the MLM loss in a batch of the task.", low=0)
    external_only: bool = key(False, "Train on the selected text alone.")
    mask_rate: float = key(0.25, "Share of ordinary tokens to predict.", above=0, high=1)
    task_mask_rate: float | None = key(
        0.08, "Replaces `mask_rate` in a batch of the task.", above=0, high=1
    )
    softmax: str = key(
        "batch",
        "What a masked token is told apart from: every piece, or the batch's own targets.",
        choices=("vocabulary", "batch"),
    )


@dataclasses.dataclass(frozen=True)
class FinetuneOptions(StageOptions):
    """The keys of the second stage."""

    steps: int = _stage_key("steps", 800)
    passes: float = key(
        0.0,
        "End after so many over the task, or 150 steps. 0 does not, nor do `steps` given alone.",
        low=0,
    )
    batch_size: int = _stage_key("batch_size", 8)
    optimizer: str = key(
        "muon",
        "`auto` is that of the run in `init_from`, or else `adamw`.",
        choices=("adamw", "muon", "auto"),
        open="auto",
    )
    learning_rate: float | None = key(  # type: ignore[assignment]
        3e-3,
        "The peak rate. `none` takes one that suits the model of `init_from`.",
        above=0,
        open=None,
    )
    warmup: float = _stage_key("warmup", 0.1)
    beta2: float = _stage_key("beta2", 0.999)
    # The adversary takes the place of dropout.
    dropout: float | None = key(None, "Replaces `model.dropout` in this stage.", low=0, below=1)
    embedding_dropout: float = key(
        0.15, "Unless 0, replaces the dropout on the embeddings.", low=0, below=1
    )
    keep_head: bool = key(True, "Start from the joint stage's head for this task, if there is one.")
    keep_classes: bool = key(
        True, "If the task adds classes to those of `init_from`, keep its head."
    )
    adversarial: float = key(
        0.13, "How far each text is moved to raise its loss, in embedding lengths.", low=0
    )
    eval_every: float = key(0.2, "Share of the steps between scores on dev.", above=0, high=1)
    calibrate: bool = key(
        True, "Fit the probabilities, and the thresholds of several labels, on dev."
    )
    seed: int | None = key(None, "Seeds this stage alone; `seed` if unset.", low=0, below=2**31)


@dataclasses.dataclass(frozen=True)
class MeshOptions:
    data: int = key(-1, "Replicas; -1 takes the devices that are left.", low=-1, free=True)
    fsdp: int = key(1, "Ways that weights and rows are split.", low=-1, free=True)
    tensor: int = key(1, "Ways that heads and the MLP are split.", low=-1, free=True)


@dataclasses.dataclass(frozen=True)
class DeviceOptions:
    platform: str = key(
        "auto",
        "Fail unless this is present.",
        choices=("auto", "cpu", "gpu", "tpu", "accelerator"),
        free=True,
    )
    dtype: str = key(
        "auto",
        "For compute; `auto` is bfloat16 on accelerators.",
        choices=("auto", "float32", "bfloat16"),
    )
    attention: str = key(
        "auto", "The kernel.", choices=("auto", "plain", "splash", "cudnn"), free=True
    )
    remat: bool = key(False, "Recompute each layer in the backward pass.", free=True)
    compilation_cache: bool = key(True, "Keep compiled steps on disk.", free=True)
    stall_minutes: float = key(
        15.0, "End the job if a step takes this long; 0 never does.", low=0, free=True
    )


@dataclasses.dataclass(frozen=True)
class CheckpointOptions:
    every: int | None = key(
        None, "Steps between checkpoints. Unset: one about every minute.", low=1, free=True
    )
    keep: int = key(1, "Latest checkpoints kept in each stage, beside the best.", low=1, free=True)


@dataclasses.dataclass(frozen=True)
class Settings:
    """A checked, frozen config. It is the one object that holds a job's settings.

    Attributes:
        recipe: the shipped config that the values are from, apart from those that were given.
        given: the values that the user set, by dotted key. These never yield to another.
    """

    recipe: str = dataclasses.field(default="default", compare=False)
    given: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    minutes: float | None = key(
        None, "The time for the whole job, which then sizes its steps.", low=0.1, high=10_000
    )
    shape_by_minutes: bool = key(True, "With `minutes`, they also choose the shape and the rates.")
    blend: bool = key(False, "Keep the best on dev of every member and their blend.")
    few_rows: int = key(
        0,
        "With `minutes` and `blend`, cross-validate if train and dev have no more rows than this.",
        low=0,
    )
    seed: int = key(0, "Seeds weights, order, masks and a random selection.", low=0, below=2**31)
    init_from: str = key("", "A run, one of its checkpoints, or a Hugging Face model.", free=True)
    index: str = key("", "An existing INDEX.", free=True)
    records: str = key("", "Existing RECORDS.", free=True)
    memory_gb: float = key(
        DEFAULT_MEMORY_GB, "Bound on the memory of the data steps.", low=0.5, free=True
    )
    corpus: CorpusOptions = CorpusOptions()
    task: TaskOptions = TaskOptions()
    selection: SelectionOptions = SelectionOptions()
    vocabulary: VocabularyOptions = VocabularyOptions()
    vectors: VectorOptions = VectorOptions()
    model: ModelOptions = ModelOptions()
    rows: RowOptions = RowOptions()
    joint: JointOptions = JointOptions()
    finetune: FinetuneOptions = FinetuneOptions()
    mesh: MeshOptions = MeshOptions()
    device: DeviceOptions = DeviceOptions()
    checkpoint: CheckpointOptions = CheckpointOptions()

    @property
    def stages(self) -> dict[str, StageOptions]:
        """The sections that are stages of training, in order."""
        return {
            name: value for name, value in vars(self).items() if isinstance(value, StageOptions)
        }

    @property
    def is_shaped_by_minutes(self) -> bool:
        return self.shape_by_minutes and self.minutes is not None

    @property
    def trains(self) -> bool:
        return any(stage.steps for stage in self.stages.values())

    @property
    def lengths(self) -> dict[str, int]:
        """Those of the rows that the run computes with, by key."""
        lengths = {"rows.task_length": self.rows.task_length}
        if self.uses_external:
            lengths["rows.external_length"] = self.rows.external_length
        return lengths

    @property
    def uses_vectors(self) -> bool:
        """Whether the records must carry word vectors. A model to start from has its own."""
        return self.vectors.size > 0 and not self.init_from

    @property
    def uses_external(self) -> bool:
        """Whether any batch comes from the selected text."""
        wanted = self.joint.rho1 != 0 or self.joint.external_only
        return self.joint.steps > 0 and self.selection.method != "none" and wanted

    @property
    def finetune_seed(self) -> int:
        return self.seed if self.finetune.seed is None else self.finetune.seed


STAGE_NAMES = tuple(Settings().stages)
