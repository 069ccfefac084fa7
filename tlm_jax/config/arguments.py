"""Checks the arguments of a public function against its annotations, before it does any work."""

import functools
import inspect
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from ml_collections import ConfigDict

from tlm_jax.errors import TlmError
from tlm_jax.store import privacy
from tlm_jax.store.progress import excerpt

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# Pydantic's own messages name Python's classes, and it has one for each member of a union.
_NAMES: dict[Any, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    os.PathLike: "a path",
    ConfigDict: "a config from load_config",
    types.NoneType: "None",
    **dict.fromkeys([dict, Mapping], "a dictionary"),
    **dict.fromkeys([list, Sequence, Iterable], "a list"),
}


@functools.cache
def _validator(hint: Any) -> Callable[[Any], Any]:
    import pydantic  # slow to import

    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    return pydantic.TypeAdapter(hint, config=config).validate_python


def _with_paths_as_text(value: Any) -> Any:
    """Turns a path, or those in a list, into text, since all the code below takes paths so."""
    if isinstance(value, list | tuple):
        return [_with_paths_as_text(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _validated(name: str, value: Any, hint: Any) -> Any:
    """Returns the value in the type that `hint` names."""
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    choices = typing.get_args(hint) if is_union else [hint]
    kinds = [typing.get_origin(choice) or choice for choice in choices]
    if Iterable in kinds and isinstance(value, Iterable):
        return value  # pydantic would wrap it in an iterator of its own
    try:
        return _validator(hint)(_with_paths_as_text(value))
    except ValueError:
        names = [_NAMES.get(kind, str(kind)) for kind in kinds]
        wanted = " or ".join(each for each in names if each != "text" or "a path" not in names)
        raise TlmError(f"{name} must be {wanted}, not {excerpt(repr(value))}.") from None


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Validates each call's arguments with pydantic, and runs the call as a `privacy.job`.

    A number may be given as text, as it is by a flag.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked_call(*positional: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            raise TlmError(f"{function.__name__}: {error}.") from None
        for name, value in bound.arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind != parameter.VAR_KEYWORD and name != "self":
                bound.arguments[name] = _validated(name, value, parameter.annotation)
        with privacy.job():
            return function(*bound.args, **bound.kwargs)

    return checked_call
