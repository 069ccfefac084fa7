"""States how much the server takes on. The command's help reads this without FastAPI."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Limits:
    """Bounds the memory and the time that requests can take.

    Attributes:
        max_bytes: the size of a request's body.
        max_texts: the texts or pairs in one request, and in one call of the model.
        max_waiting: the requests that may wait for the model.
        body_seconds: the time that a client has to send its body.
    """

    max_bytes: int = 1 << 20
    max_texts: int = 1024
    max_waiting: int = 256
    body_seconds: float = 20
