"""An ONNX folder as a model, which needs neither JAX nor scikit-learn."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from tlm_jax import kinds
from tlm_jax.errors import TlmError
from tlm_jax.kinds import spans
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model.familiarity import Familiarity
from tlm_jax.model.member import Chunk
from tlm_jax.model.mixing import Mix
from tlm_jax.model.model import Model
from tlm_jax.model.onnx import FACTS_KEY, FILES, LABELS_FILE, MODEL_FILE
from tlm_jax.model.scoring.split import Origin
from tlm_jax.records import vocabulary
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.store import exports, migrations, storage
from tlm_jax.store.runners import Resources

_TOKENS_A_BATCH = 1024  # few enough for the caches


class Exported(Model):
    """Its graph has the members and their mix, so it has none of its own."""

    def __init__(self, source: str, files: Mapping[str, bytes]) -> None:
        """`files` has the content of each of the folder's files, by its name."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = Resources().cores  # it would count those of the whole host
        try:
            self._session = onnxruntime.InferenceSession(
                files[MODEL_FILE], options, providers=["CPUExecutionProvider"]
            )
            tokenizer = Tokenizer.from_buffer(files[vocabulary.FILE])
            limit = (tokenizer.truncation or {}).get("max_length")
            labels = tuple(json.loads(files[LABELS_FILE]))
            thresholds = tuple(json.loads(files.get(exports.THRESHOLDS_FILE, "[]")))
        except Exception as error:  # neither library raises anything narrower
            raise TlmError(f"{source} is damaged, or is no export of ours: {error}") from error
        self._graph_bytes = len(files[MODEL_FILE])
        mix = Mix({}, thresholds=thresholds)
        super().__init__(source, (), Vocabulary(tokenizer, source), {}, mix, limit=limit)
        stored = self._session.get_modelmeta().custom_metadata_map.get(FACTS_KEY)
        if stored is None:
            self.schemes = (self._scheme_by_trial(labels),)
            return
        facts = migrations.of_file(f"{source}/{MODEL_FILE}", json.loads(stored))
        if facts["scheme"]["kind"] == spans.Spans.kind:  # the file names the tags
            labels = tuple(tag.removeprefix("B-") for tag in labels[1::2])
        self.schemes = (kinds.from_json(facts["scheme"] | {"labels": labels}),)
        self.origin = Origin.from_json(facts["origin"])
        self.results = facts["results"]
        self.familiarity = Familiarity.from_json(facts.get("familiarity"))
        if len(labels) != len(facts["scheme"]["labels"]):
            raise TlmError(f"{source}/{LABELS_FILE} does not have a label for each output.")

    def _scheme_by_trial(self, labels: tuple[str, ...]) -> Scheme:
        """Tells the kind of an export that does not state it, by whether outputs add up to 1."""
        if not labels:
            return Regression()
        sums = self._run(self.chunk(["a", "the end"]), 0).sum(1)
        return Classification(labels) if np.allclose(sums, 1, atol=1e-5) else Multilabel(labels)

    def _batches(self, chunk: Chunk) -> Iterator[tuple[list[int], dict[str, np.ndarray]]]:
        """Yields the numbers of texts of like length, and the graph's inputs for them."""
        assert self.tokenizer
        order = sorted(range(len(chunk.tokens)), key=lambda number: -len(chunk.tokens[number]))
        start = 0
        while start < len(order):
            longest = len(chunk.tokens[order[start]])
            numbers = order[start : start + max(1, _TOKENS_A_BATCH // longest)]
            start += len(numbers)
            ids = np.full((len(numbers), longest), self.tokenizer.pad or 0, np.int64)
            mask = np.zeros_like(ids)
            for row, number in enumerate(numbers):
                tokens = chunk.tokens[number]
                ids[row, : len(tokens)] = tokens
                mask[row, : len(tokens)] = 1
            yield numbers, {"input_ids": ids, "attention_mask": mask}

    def _run(self, chunk: Chunk, output: int) -> np.ndarray:
        assert self.tokenizer
        wanted: Any = self._session.get_outputs()[output]
        reads_types = len(self._session.get_inputs()) > 2
        found = np.empty((len(chunk.texts), *wanted.shape[1:]), np.float32)
        for numbers, inputs in self._batches(chunk):
            if reads_types:
                is_separator = inputs["input_ids"] == self.tokenizer.sep
                is_pair = [[not isinstance(chunk.texts[number], str)] for number in numbers]
                is_second = is_separator.cumsum(1) > is_separator
                inputs["token_type_ids"] = inputs["attention_mask"] * (is_second & is_pair)
            (found[numbers],) = self._session.run([wanted.name], inputs)
        return self._finite(found.reshape(len(found), -1))

    @property
    def size_in_bytes(self) -> int:
        return self._graph_bytes

    @property
    def _width(self) -> int:
        if not (width := self._session.get_outputs()[1].shape[1]):
            raise TlmError(f"{self.source} has no network, and so gives no vectors.")
        return width

    def _spans_of(self, chunk: Chunk) -> np.ndarray:
        found = chunk.tokenized
        starts, lengths = found.ids.starts, found.ids.lengths
        outputs_2T = np.empty((2, len(found.ids.values)))
        for numbers, inputs in self._batches(chunk):
            outputs_2BL = np.array(self._session.run(["tags", "confidences"], inputs))
            for row, number in enumerate(numbers):
                outputs_2T[:, starts[number] :][:, : lengths[number]] = outputs_2BL[
                    :, row, : lengths[number]
                ]
        tags_W, confidences_W = self._finite(outputs_2T[:, found.firsts_W])
        return spans.readings_of(found.words, tags_W.astype(np.int64), confidences_W)

    def _readings_of(self, chunk: Chunk) -> np.ndarray:
        return self._spans_of(chunk) if self.marks_spans else self._run(chunk, 0).astype(float)

    def _vectors_of(self, chunk: Chunk) -> np.ndarray:
        return self._run(chunk, 1)


def open_folder(source: str) -> Exported:
    folder = storage.resolve(source)
    names = [*FILES, *({exports.THRESHOLDS_FILE} & set(storage.names(folder)))]
    return Exported(source, exports.read(folder, names))
