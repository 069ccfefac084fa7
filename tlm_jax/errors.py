"""The errors that a user can act on. Commands print them as one line and exit with status 2."""

import importlib
from types import ModuleType


class TlmError(Exception):
    """Bad input or settings. The message says what is wrong, where, and what to do."""


class MismatchError(TlmError):
    """An output folder was made from other inputs or settings."""


class NothingSelectedError(TlmError):
    """No passage of the corpus suits the task."""


class StoppedError(Exception):
    """A signal stopped training, after a checkpoint was saved."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise TlmError(
            f"{purpose} needs the package {error.name}. Install tlm-jax with its `{extra}` extra: "
            f"in a checkout, pip install '.[{extra}]'."
        ) from error
