"""Defines the HTTP API: its routes, what a request may hold, and how one is refused."""

import asyncio
import re
from typing import Annotated, Any

import orjson
import pydantic
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from tlm_jax.errors import TlmError
from tlm_jax.kinds import spans
from tlm_jax.model.model import Model
from tlm_jax.model.serving.batching import Batcher, PredictionError, QueueFullError
from tlm_jax.model.serving.limits import Limits
from tlm_jax.store import escaping

TextOrPair = str | Annotated[list[str], Field(min_length=2, max_length=2)]

_OPTIONS = {"top_k", "min_confidence", "explain"}


class Query(BaseModel):
    """Give either `text` or `texts`. A pair is a list of two texts, or `text` with `text_pair`."""

    model_config = pydantic.ConfigDict(strict=True, extra="forbid")

    # Each description also ends the message for a wrong value: "top_k must be …".
    text: TextOrPair | None = Field(None, description="a string, or a list of two strings")
    text_pair: str | None = Field(None, description="a string")
    texts: Annotated[list[TextOrPair], Field(fail_fast=True)] | None = Field(
        None, description="a list of strings, or a list of lists of two strings"
    )
    top_k: int | None = Field(None, ge=1, description="a whole number of at least 1")
    min_confidence: float | None = Field(None, ge=0, le=1, description="a number from 0 to 1")
    explain: int | None = Field(None, ge=1, description="a whole number of at least 1")


class Reason(BaseModel):
    """A word or phrase of the text, and how far the answer weakens without it."""

    text: str
    weight: float


class Row(BaseModel):
    """The label is a name, a list of names or a number. It is null for an empty or unsure text."""

    label: str | list[str] | float | None
    probabilities: dict[str, float]
    explanation: list[Reason] = Field([], description="only if `explain` asks for it")


class Answer(BaseModel):
    """There is one row for each text or pair, in the order of the request."""

    predictions: list[Row]


class Span(BaseModel):
    """`start` and `end` count the Unicode characters of the text, and not UTF-16 units."""

    start: int
    end: int
    label: str
    text: str
    confidence: float


class SpanRow(BaseModel):
    spans: list[Span]


class SpanAnswer(BaseModel):
    """There is one row for each text, in the order of the request."""

    predictions: list[SpanRow]


class Refusal(BaseModel):
    """The detail names the cause, and never quotes a text."""

    detail: str


async def _read_body(request: Request, limits: Limits) -> bytearray:
    """Returns the body, and stops reading as soon as it is known to be too large."""
    too_large = f"The body is larger than the limit of {limits.max_bytes:,} bytes. Send less."
    if int(request.headers.get("content-length", 0)) > limits.max_bytes:
        raise HTTPException(413, too_large)
    body = bytearray()
    try:
        async with asyncio.timeout(limits.body_seconds):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.max_bytes:
                    raise HTTPException(413, too_large)
    except TimeoutError:
        late = f"The body did not arrive within {limits.body_seconds:g} seconds."
        raise HTTPException(408, late, {"Connection": "close"}) from None
    except ClientDisconnect:
        raise HTTPException(400, "The connection closed before the body ended.") from None
    return body


def _describe(error: pydantic.ValidationError) -> str:
    """Returns the first mistake in our own words, since pydantic's quote the input."""
    place = error.errors()[0]["loc"]
    if not place:
        return 'The body must be a JSON object, such as {"text": "..."}.'
    name = str(place[0])
    if name not in Query.model_fields:
        # A key that does not look like a name may be a text in the wrong place.
        shown = f" {name}" if re.fullmatch(r"[A-Za-z_-]{1,24}", name) else ""
        return f"There is an unknown field{shown}. The fields are {', '.join(Query.model_fields)}."
    item = f" texts[{place[1]}] is neither." if name == "texts" and len(place) > 1 else ""
    return f"{name} must be {Query.model_fields[name].description}.{item}"


def _parse(body: bytearray) -> Query:
    try:
        return Query.model_validate(orjson.loads(body))
    except orjson.JSONDecodeError as error:  # orjson also refuses bad UTF-8 and lone surrogates
        raise HTTPException(400, f"The body is not valid JSON: {error}.") from None
    except pydantic.ValidationError as error:
        raise HTTPException(422, _describe(error)) from None


def _texts_of(query: Query) -> list[TextOrPair]:
    if query.text is not None and query.texts is not None:
        raise HTTPException(422, "Give text or texts, not both.")
    if query.text_pair is not None:
        if not isinstance(query.text, str):
            raise HTTPException(422, "text_pair needs text, as one string.")
        return [[query.text, query.text_pair]]
    if query.text is not None:
        return [query.text]
    if query.texts is None:
        raise HTTPException(422, "Give text or texts.")
    return query.texts


def _check_suits(model: Model, query: Query, texts: list[TextOrPair]) -> None:
    """Refuses what the model would refuse, before the request can join a batch."""
    try:
        model.check_suits(**query.model_dump(include=_OPTIONS))
    except TlmError as error:
        raise HTTPException(422, str(error)) from None
    if model.marks_spans and any(len(text) > spans.MOST_CHARACTERS for text in texts):
        raise HTTPException(413, f"A text has over {spans.MOST_CHARACTERS:,} characters.")
    if model.paired and any(isinstance(text, str) for text in texts):
        advice = "Give text with text_pair, or lists of two strings in texts."
        raise HTTPException(422, f"This model takes only pairs of texts. {advice}")
    if not model.may_take_pairs and any(isinstance(text, list) for text in texts):
        advice = "Give one string in text, or a list of strings in texts."
        raise HTTPException(422, f"This model takes single texts, not pairs. {advice}")


def _json(value: Any) -> Response:
    """Serializes as `tlm predict` does. FastAPI's own way would check every row once more."""
    return Response(escaping.json(orjson.dumps(value)), media_type="application/json")


def make_app(model: Model, limits: Limits) -> FastAPI:
    """Returns the application that serves a loaded model."""
    app = FastAPI(
        title="tlm serve",
        version="1",
        redoc_url=None,
        # FastAPI would offer requests and errors to any OpenTelemetry exporter that is set up.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    batcher = Batcher(model, limits)
    refusals = {
        400: "The body is not valid JSON.",
        408: f"The body took more than {limits.body_seconds:g} seconds to arrive.",
        413: f"The body has more than {limits.max_bytes:,} bytes or {limits.max_texts:,} texts.",
        422: "A field is unknown, has a wrong value, or does not suit the model.",
        500: "The model failed on this request.",
        503: f"The queue is full, with {limits.max_waiting:,} requests. Try again shortly.",
    }
    # The route reads its own body, to bound it and to word the errors, so this describes it.
    content = {"schema": Query.model_json_schema(), "example": {"text": "My card has not come."}}

    @app.post(
        "/predict",
        response_model=SpanAnswer if model.marks_spans else Answer,
        responses={code: {"model": Refusal, "description": why} for code, why in refusals.items()},
        openapi_extra={"requestBody": {"required": True, "content": {"application/json": content}}},
    )
    async def predict(request: Request) -> Response:
        """Returns a label and probabilities, or spans, for each text or pair."""
        query = _parse(await _read_body(request, limits))
        texts = _texts_of(query)
        if len(texts) > limits.max_texts:
            too_many = f"There are {len(texts):,} texts, and the limit is {limits.max_texts:,}."
            raise HTTPException(413, f"{too_many} Send them in several requests.")
        _check_suits(model, query, texts)
        options = query.model_dump(include=_OPTIONS, exclude_none=True)
        try:
            rows = await batcher.predict(texts, options)
        except QueueFullError:
            raise HTTPException(503, refusals[503], {"Retry-After": "1"}) from None
        except PredictionError:
            raise HTTPException(500, refusals[500]) from None
        return _json({"predictions": rows})

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is ready, and does so even while the model is busy."""
        return {"status": "ok"}

    @app.get("/model")
    async def describe_model() -> Response:
        """Returns the model's kind, labels and score, and the limits of a request."""
        return _json(
            {
                "kind": model.kind,
                "labels": model.labels,
                "paired": model.paired,
                "score": model.scores or None,
                "limits": {"max_bytes": limits.max_bytes, "max_texts": limits.max_texts},
            }
        )

    return app
