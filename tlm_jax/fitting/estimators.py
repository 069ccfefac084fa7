"""`fit` as scikit-learn estimators."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from sklearn import base, exceptions

from tlm_jax.config import arguments, checking
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.fitting import fit, samples
from tlm_jax.jobs import job, scratch
from tlm_jax.jobs.data_steps import PathOrPaths
from tlm_jax.kinds.classification import Classification
from tlm_jax.kinds.label_names import Label
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.kinds.scheme import Scheme
from tlm_jax.model import loading
from tlm_jax.model.member import MEMBERS
from tlm_jax.model.model import Model
from tlm_jax.model.runs.run import (
    BLEND_FILE,
    CONFIG_FILE,
    MODEL_FILE,
    Results,
    member_file,
)
from tlm_jax.network import TABLE_FILE
from tlm_jax.network.training import checkpoints, stages
from tlm_jax.records import vocabulary
from tlm_jax.store import artifacts, storage


class NotFittedError(TlmError, exceptions.NotFittedError):
    pass


class InvalidInputError(TlmError, ValueError):
    pass


@contextlib.contextmanager
def _as_value_errors() -> Iterator[None]:
    """scikit-learn and its users expect bad input to raise a `ValueError`."""
    try:
        yield
    except TlmError as error:
        if isinstance(error, ValueError):
            raise
        raise InvalidInputError(str(error)) from None


def _files_to_predict(run: Path, results: Results) -> dict[str, bytes]:
    """Returns no file that holds a text, or that one could be known again by."""
    best = f"checkpoints/{stages.LAST}/{results.get('best_step')}"
    names = [artifacts.MANIFEST, CONFIG_FILE, MODEL_FILE, BLEND_FILE, TABLE_FILE, vocabulary.FILE]
    names += [*map(member_file, MEMBERS), f"{best}/{checkpoints.CHECKSUMS_FILE}"]
    paths = [*(run / name for name in names), *run.glob(f"{best}/weights/**/*")]
    return {path.relative_to(run).as_posix(): path.read_bytes() for path in paths if path.is_file()}


@arguments.checked
def _settings(
    minutes: float, corpus: PathOrPaths | None, metric: str | None, random_state: int | None
) -> Settings:
    return fit.settings_for(corpus, minutes, metric, random_state)


class _TextEstimator(base.BaseEstimator):
    """
    Args:
        minutes: for each call of `fit`.
        corpus: files of unlabelled text, or an INDEX.
        metric: what to choose by, on a tenth of the rows that is held out.
        random_state: seeds the network. Its steps follow from the time, so two fits may differ.

    Attributes:
        results_: as in a run's `results.json`.
        n_features_in_: 1, or 2 for pairs.
        feature_names_in_: the names of those columns, if `X` was a table.
    """

    def __init__(
        self,
        minutes: float = 10.0,
        corpus: PathOrPaths | None = None,
        metric: str | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.minutes = minutes
        self.corpus = corpus
        self.metric = metric
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False  # it would mean one of numbers
        tags.non_deterministic = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the run's files, whose format later releases still read."""
        return {key: v for key, v in super().__getstate__().items() if key != "_opened"}

    def _fit(
        self, X: Any, labels: Sequence[Label | None], sample_weight: Any, kind: type[Scheme]
    ) -> None:
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        asked = _settings(self.minutes, self.corpus, self.metric, seed)
        settings = checking.giving(asked, {"task.kind": kind.kind})
        task = samples.task_of(samples.training_texts_of(X), labels, kind, sample_weight)
        with tempfile.TemporaryDirectory() as run:
            try:
                self.results_ = job.run(settings, run, tasks=[task])
            finally:
                scratch.remove(storage.resolve(run))  # nothing can continue this job
            self._files = _files_to_predict(Path(run), self.results_)
        for name in ("_opened", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.n_features_in_ = 2 if task.scheme.paired else 1
        if names := samples.names_of(X):
            self.feature_names_in_ = np.array(names, object)

    def _model(self) -> Model:
        if not hasattr(self, "results_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit(X, y).")
        if not hasattr(self, "_opened"):
            with tempfile.TemporaryDirectory() as run:
                for name, content in self._files.items():
                    Path(run, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(run, name).write_bytes(content)
                self._opened = loading.load(run)
        return self._opened

    @_as_value_errors()
    def _readings(self, X: Any) -> np.ndarray:
        model = self._model()
        names = samples.names_of(X)
        if names and names != (fitted := list(getattr(self, "feature_names_in_", names))):
            raise TlmError(f"X has the columns {names}, but the model was fitted on {fitted}.")
        return model.all_readings(samples.texts_of(X))


class TextClassifier(base.ClassifierMixin, _TextEstimator):
    """Predicts a class for each text or pair, or several if `y` is a matrix of 0s and 1s."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @_as_value_errors()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        classes, labels = samples.classes_of(y)
        is_multilabel = any(isinstance(label, tuple) for label in labels)
        self._fit(X, labels, sample_weight, Multilabel if is_multilabel else Classification)
        # From [0, 1], a scorer would take two labels for two classes. So each label gets its own.
        self.classes_ = np.array([classes] * 2) if is_multilabel and len(classes) == 2 else classes
        return self

    def _by_class(self, values_NC: np.ndarray) -> np.ndarray:
        """The model lacks a class whose every row had no text."""
        widened = np.zeros((len(values_NC), len(self.classes_)), values_NC.dtype)
        widened[:, list(map(int, self._model().labels))] = values_NC
        return widened

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns [N, classes], in the order of `classes_`."""
        return self._by_class(self._readings(X))

    def predict(self, X: Any) -> np.ndarray:
        scheme = self._model().scheme
        if isinstance(scheme, Multilabel):
            return self._by_class(scheme.guess(self._readings(X))).astype(int)
        return self.classes_[self.predict_proba(X).argmax(1)]


class TextRegressor(base.RegressorMixin, _TextEstimator):
    """Predicts a number for each text or pair."""

    @_as_value_errors()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._fit(X, samples.numbers_of(y), sample_weight, Regression)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._readings(X)[:, 0]
