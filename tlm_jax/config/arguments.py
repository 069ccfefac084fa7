"""Checks the arguments of a public function against its annotations, before it does any work."""

import collections.abc
import functools
import inspect
import numbers
import os
import types
import typing
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ml_collections import ConfigDict

from tlm_jax.config import checking
from tlm_jax.errors import TlmError
from tlm_jax.io import privacy
from tlm_jax.io.progress import excerpt

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_NAMES: dict[Any, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    os.PathLike: "a path",
    ConfigDict: "a config from load_config",
    dict: "a dictionary",
    collections.abc.Mapping: "a dictionary",
    collections.abc.Sequence: "a list",
    collections.abc.Iterable: "a list of texts",
    types.NoneType: "None",
}


def _choices(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _as_number(value: Any, kind: type) -> Any:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise TypeError
    if kind is int and not float(value).is_integer():
        raise TypeError
    return kind(float(value))


def _as_one(value: Any, hint: Any) -> Any:
    """The value in that type. Raises TypeError or ValueError if it cannot stand for one."""
    kind = typing.get_origin(hint) or hint
    if kind in (int, float):
        return _as_number(value, kind)
    if kind is bool and str(value).lower() in checking.TRUTH:
        return checking.TRUTH[str(value).lower()]
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind is collections.abc.Sequence:
        if isinstance(value, str | bytes | collections.abc.Mapping):
            raise TypeError
        return [_as(item, typing.get_args(hint)[0]) for item in value]
    if kind in (ConfigDict, dict, collections.abc.Mapping):
        is_mapping = isinstance(value, ConfigDict | collections.abc.Mapping)
        if is_mapping and all(isinstance(key, str) for key in value):
            return value
    elif kind is Any or isinstance(value, kind):
        return value
    raise TypeError


def _as(value: Any, hint: Any) -> Any:
    if type(value) is int and hint == str | None:  # a column's number
        return str(value)
    for choice in _choices(hint):
        try:
            return _as_one(value, choice)
        except (TypeError, ValueError):
            continue
    raise TypeError


def _checked(parameter: inspect.Parameter, value: Any, hint: Any) -> Any:
    if value is None and parameter.default is not parameter.empty:
        return parameter.default
    try:
        return _as(value, hint)
    except TypeError:
        names = [_NAMES[typing.get_origin(choice) or choice] for choice in _choices(hint)]
        wanted = " or ".join(name for name in names if name != "text" or "a path" not in names)
        raise TlmError(f"{parameter.name} must be {wanted}, not {excerpt(repr(value))}.") from None


def checked(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """None stands for an argument's default, and a number may be given as text, as by a flag."""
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
                bound.arguments[name] = _checked(parameter, value, parameter.annotation)
        with privacy.job():
            return function(*bound.args, **bound.kwargs)

    return checked_call
