"""Cloud Storage, whose refusals become errors that say what to do.

gcsfs retries a 408, a 429 and a server's error by itself, for about half a minute.
"""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any, Self

import aiohttp
import fsspec
from gcsfs.retry import HttpError
from google.auth.exceptions import GoogleAuthError

_WRITES = ("put_file", "pipe_file")
_ACCESS = (
    "Give this machine's account the role Storage Object User on the bucket. On your own machine, "
    "run `gcloud auth application-default login`."
)
_LATER = "Run the same command again later, and it continues."

# It logs a traceback of each error that it then raises.
logging.getLogger("gcsfs").addFilter(lambda record: not record.exc_info)


@contextlib.contextmanager
def _explained(path: str, call: str) -> Iterator[None]:
    try:
        yield
    except (HttpError, GoogleAuthError) as error:
        if getattr(error, "code", 401) == 401:
            raise PermissionError(f"{path}: there are no valid credentials. {_ACCESS}") from error
        raise ConnectionError(f"{path}: Cloud Storage answers '{error}'. {_LATER}") from error
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ConnectionError(f"{path}: Cloud Storage does not answer. {_LATER}") from error
    except FileNotFoundError as error:
        if call not in _WRITES:
            raise
        raise FileNotFoundError(f"Cannot write {path}: there is no such bucket.") from error
    except OSError as error:
        if not str(error).startswith("Forbidden"):
            raise
        reason = str(error).partition("\n")[2] or "Access is denied."
        raise PermissionError(f"{path}: {reason} {_ACCESS}") from error


class _Explaining:
    """Passes every call on to a file system, or to a file that it has opened."""

    def __init__(self, inner: Any, path: str) -> None:
        self._inner = inner
        self._path = path

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name)
        if not callable(found):
            return found

        def call(*arguments: Any, **options: Any) -> Any:
            with _explained(self._path, name):
                result = found(*arguments, **options)
            return _Explaining(result, self._path) if name == "open" else result

        return call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def filesystem(path: str) -> Any:
    """Returns the file system for one object or folder, which its errors name."""
    # An emulator takes no credentials, and looking for them would call a metadata server.
    token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST") else None
    with _explained(path, ""):
        return _Explaining(fsspec.filesystem("gs", token=token, use_listings_cache=False), path)
