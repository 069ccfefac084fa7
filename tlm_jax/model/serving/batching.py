"""Joins the requests that arrive while the model is busy into its next call."""

import asyncio
import dataclasses
import traceback
from collections.abc import Sequence
from typing import Any

from tlm_jax.model.model import Model
from tlm_jax.model.runs.predictions import Prediction
from tlm_jax.model.serving.limits import Limits
from tlm_jax.store.progress import log


class QueueFullError(Exception):
    """Too many requests are waiting for the model."""


class PredictionError(Exception):
    """The model failed on a request, even when it was given that request alone."""


@dataclasses.dataclass(frozen=True)
class _Waiting:
    texts: Sequence[str | Sequence[str]]
    options: dict[str, Any]  # of `Model.predict`
    answer: asyncio.Future[list[Prediction]]


def _log_failure(error: Exception) -> None:
    """Logs an error's type and place. Its message is left out, since it may quote a text."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    log.warning(
        f"A prediction failed with {type(error).__name__} at {frame.filename}:{frame.lineno}."
    )


class Batcher:
    """Calls the model in a thread, one call at a time, and never waits for a batch to fill."""

    def __init__(self, model: Model, limits: Limits) -> None:
        self._model = model
        self._limits = limits
        self._queue: list[_Waiting] = []
        self._worker: asyncio.Task[None] | None = None

    async def predict(
        self, texts: Sequence[str | Sequence[str]], options: dict[str, Any]
    ) -> list[Prediction]:
        """Returns the model's rows for the texts of one request."""
        if len(self._queue) >= self._limits.max_waiting:
            raise QueueFullError
        answer = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(texts, options, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await answer

    async def _work(self) -> None:
        while self._queue:
            await self._answer(self._take_batch())

    def _take_batch(self) -> list[_Waiting]:
        """Removes the oldest request from the queue, with those that can share its call."""
        oldest, *others = self._queue
        batch = [oldest]
        room = self._limits.max_texts - len(oldest.texts)
        self._queue = []
        for request in others:
            if request.options == oldest.options and len(request.texts) <= room:
                batch.append(request)
                room -= len(request.texts)
            else:
                self._queue.append(request)
        return batch

    async def _answer(self, batch: list[_Waiting]) -> None:
        """Answers a batch. If the call fails, each of its requests is tried again alone."""
        texts = [text for request in batch for text in request.texts]
        try:
            rows = await asyncio.to_thread(self._model.predict, texts, **batch[0].options)
        except Exception as error:
            if len(batch) > 1:
                for request in batch:
                    await self._answer([request])
                return
            _log_failure(error)
            if not batch[0].answer.cancelled():
                batch[0].answer.set_exception(PredictionError())
            return
        start = 0
        for request in batch:
            end = start + len(request.texts)
            if not request.answer.cancelled():
                request.answer.set_result(rows[start:end])
            start = end
