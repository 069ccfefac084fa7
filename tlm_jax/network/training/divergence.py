"""What to tell a user whose training has reached NaN or infinity."""

import contextlib
from collections.abc import Iterator

from tlm_jax.errors import TlmError
from tlm_jax.network.training import checkpoints


class DivergedError(TlmError):
    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(message)
        self.step = step


def _what_is_kept(run: str, stage: str) -> str:
    saved = checkpoints.saved_steps(run, stage)
    if not saved:
        return "This stage had saved no checkpoint."
    return f"Its latest checkpoint is {checkpoints.folder_of(run, stage)}/{saved[-1]}."


def _what_to_do(run: str, stage: str, step: int) -> str:
    if step <= 1:
        advice = (
            "That is its first step, so suspect the weights that it started from or the labels, "
            f"before {stage}.learning_rate. Then"
        )
    else:
        advice = f"The same settings would diverge again. Lower {stage}.learning_rate, and"
    advice += " train in a new workdir or with --overwrite."
    if stage != "joint" and checkpoints.saved_steps(run, "joint"):
        advice += (
            " To keep the joint stage, give a new workdir "
            f"--config.init_from={checkpoints.folder_of(run, 'joint')} --config.joint.steps=0."
        )
    return advice


@contextlib.contextmanager
def explained(run: str, stage: str) -> Iterator[None]:
    """For a block that ends only once its saves have, so that what is said of them is so."""
    try:
        yield
    except DivergedError as error:
        message = f"{error} {_what_is_kept(run, stage)} {_what_to_do(run, stage, error.step)}"
        raise DivergedError(message, error.step) from None
