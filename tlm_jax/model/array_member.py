"""The base of the members that one host fits, and that are stored as plain arrays."""

import abc
import dataclasses
import io
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np

from tlm_jax.model.member import FitInputs, Member
from tlm_jax.model.model import Model
from tlm_jax.model.runs.run import MEMBERS_FOLDER, Run, member_file
from tlm_jax.store import notes, progress, storage
from tlm_jax.store.progress import log

Arrays = Mapping[str, np.ndarray]


def _as_bytes(arrays: Arrays) -> bytes:
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def _as_arrays(data: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(data), allow_pickle=False))


class ArrayMember(Member):
    """`name` is its key in `MEMBERS`, `title` is for messages, and only `arrays` are stored."""

    name: ClassVar[str]
    title: ClassVar[str] = ""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self._cross_validated: np.ndarray | None = None

    @classmethod
    @abc.abstractmethod
    def suits(cls, inputs: FitInputs) -> bool: ...

    @classmethod
    @abc.abstractmethod
    def learn(cls, inputs: FitInputs) -> Arrays: ...

    @classmethod
    def of_fitted(cls, arrays: Arrays, inputs: FitInputs) -> Self:
        """Builds it in the job that fits it. A member that needs more than its arrays adds that."""
        return cls(arrays)

    @classmethod
    def load(cls, model: Model) -> Self:
        return cls(cls.stored_arrays(model.run))

    @classmethod
    def fit(cls, inputs: FitInputs) -> Self | None:
        fitted = cls._fit_once(inputs) if cls.suits(inputs) else None
        if fitted and inputs.task.folds:
            fitted._cross_validated = cls._out_of_fold(inputs)
        return fitted

    @classmethod
    def _fit_once(cls, inputs: FitInputs) -> Self:
        """Keeps the arrays in the workdir, so that a killed job need not learn them again."""
        path = f"{inputs.run.path}/{MEMBERS_FOLDER}/{member_file(cls.name)}"
        if notes.reusable(path):
            return cls.of_fitted(_as_arrays(storage.read_bytes(path)), inputs)
        title = cls.title or cls.name
        progress.name_phase(title)
        log.info(f"Fitting the {title}.")
        arrays = cls.learn(inputs)
        notes.write_bytes(path, _as_bytes(arrays))
        return cls.of_fitted(arrays, inputs)

    @classmethod
    def stored_arrays(cls, run: Run | None) -> Arrays:
        assert run
        return _as_arrays(run.read(member_file(cls.name)))

    @classmethod
    def _out_of_fold(cls, inputs: FitInputs) -> np.ndarray:
        task = inputs.task

        def outputs(learnt: np.ndarray, unseen: np.ndarray) -> np.ndarray:
            rows = task.splits["dev"]
            splits = {"train": rows.take(learnt), "dev": rows.take(unseen)}
            fold = dataclasses.replace(inputs, task=dataclasses.replace(task, splits=splits))
            chunk = inputs.chunk(splits["dev"].texts)
            return cls.of_fitted(cls.learn(fold), fold).outputs(chunk)

        return task.out_of_fold(outputs)

    def held_out_outputs(self, split: str, inputs: FitInputs) -> np.ndarray:
        if split == "dev" and self._cross_validated is not None:
            return self._cross_validated
        return super().held_out_outputs(split, inputs)

    @property
    def size_in_bytes(self) -> int:
        return sum(array.nbytes for array in self.arrays.values())

    def save(self, run: Run) -> None:
        run.write(member_file(self.name), _as_bytes(self.arrays))
