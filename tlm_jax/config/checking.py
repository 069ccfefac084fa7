"""Turns a mutable config into frozen `Settings`, or says which key is wrong."""

import dataclasses
import difflib
import math
import numbers
import operator
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from tlm_jax.config.architectures import ARCHITECTURES
from tlm_jax.config.schema import Paths, Settings
from tlm_jax.errors import TlmError
from tlm_jax.io import storage

_BOUNDS = {
    "low": (operator.ge, "at least"),
    "high": (operator.le, "at most"),
    "above": (operator.gt, "above"),
    "below": (operator.lt, "below"),
}
TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def _walk(section: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field, Any]]:
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            yield from _walk(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field, value


KEYS = {name: field for name, field, _ in _walk(Settings())}


def values_of(settings: Settings) -> dict[str, Any]:
    """Every value, by dotted key."""
    return {name: value for name, _, value in _walk(settings)}


def is_binding(name: str) -> bool:
    """Whether a resumed run may not change that key."""
    return not KEYS[name].metadata.get("free")


def is_remembered(name: str) -> bool:
    """Whether a resumed run takes that key from its folder, where the user does not give it."""
    return is_binding(name) or KEYS[name].metadata.get("remembered", False)


def binding_values(settings: Settings) -> dict[str, Any]:
    """As JSON holds them."""
    values = {name: v for name, v in values_of(settings).items() if is_binding(name)}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


def flatten(config: ConfigDict | dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested sections as values by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def unknown_key(name: str) -> TlmError:
    close = difflib.get_close_matches(name, KEYS, n=1)
    hint = f"Did you mean {close[0]}?" if close else "docs/config.md lists the keys."
    return TlmError(f"There is no config key {name}. {hint}")


def as_paths(value: Any) -> Paths:
    """One path, several separated by commas, or a sequence of them."""
    if value is None:
        return ()
    if not isinstance(value, str | os.PathLike):
        return tuple(path for item in value for path in as_paths(item))
    text = os.fspath(value)
    if "," in text and os.path.exists(storage.resolve(text)):
        return (text,)
    return tuple(part.strip() for part in text.split(",") if part.strip())


def _number(value: Any, whole: bool) -> int | float:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise ValueError(value)
    number = float(value)
    if not math.isfinite(number) or (whole and not number.is_integer()):
        raise ValueError(value)
    return int(number) if whole else number


def _convert(name: str, value: Any) -> Any:
    field = KEYS[name]
    if field.type in (int | None, float | None) and str(value).lower() in ("none", ""):
        return None
    whole = field.type in (int, int | None)
    wanted = "a whole number" if whole else "a finite number"
    try:
        if field.type == Paths:
            wanted = "text, or a list of texts"
            return as_paths(value)
        if field.type is bool:
            wanted = "true or false"
            return TRUTH[str(value).lower()]
        if field.type is str:
            wanted = "text"
            return str(value) if isinstance(value, int) else os.fspath(value or "")
        return _number(value, whole)
    except (KeyError, TypeError, ValueError):
        raise TlmError(f"{name} must be {wanted}, not {value!r}.") from None


def checked(name: str, value: Any) -> Any:
    """The value of a key in its declared type. Text is parsed, as it comes from a flag."""
    if name not in KEYS:
        raise unknown_key(name)
    value = _convert(name, value)
    rules = KEYS[name].metadata
    if value is None:
        return None
    if "choices" in rules:
        items = value if isinstance(value, tuple) else (value,)
        for item in items or ("",):
            if item not in rules["choices"]:
                choices = ", ".join(map(str, rules["choices"]))
                raise TlmError(f"{name} must be one of {choices}: not {item!r}.")
    for rule, (holds, words) in _BOUNDS.items():
        if rule in rules and not holds(value, rules[rule]):
            raise TlmError(f"{name} must be {words} {rules[rule]}, not {value}.")
    return value


def conflicts(settings: Settings) -> Iterator[str]:
    """What is at odds between keys that are each right alone."""
    model = settings.model
    joint = settings.joint
    if model.width % model.heads:
        yield f"model.width ({model.width}) must be a multiple of model.heads ({model.heads})."
    elif ARCHITECTURES[model.arch].positions == "rotary" and model.width // model.heads % 2:
        yield "model.width / model.heads must be even, for rotary positions."
    if model.local_layers and ARCHITECTURES[model.arch].positions != "rotary":
        yield f"model.local_layers needs model.arch=modern, as a stock {model.arch} has none."
    if model.local_layers >= model.layers:
        yield f"model.local_layers ({model.local_layers}) must leave one of model.layers global."
    if settings.vectors.size % 4:
        yield f"vectors.size ({settings.vectors.size}) must be a multiple of 4."
    for name, stage in settings.stages.items():
        if stage.batch_size % stage.accumulation:
            yield (
                f"{name}.batch_size ({stage.batch_size}) must be a multiple of "
                f"{name}.accumulation ({stage.accumulation})."
            )
    if joint.external_only and settings.selection.method == "none":
        yield "joint.external_only needs selected text, but selection.method is none."
    if joint.external_only and joint.steps and not settings.finetune.steps:
        yield "finetune.steps=0 scores the joint head, which joint.external_only never trains."
    if not (settings.trains or settings.init_from):
        yield "joint.steps and finetune.steps are both 0, so there is nothing to train."
    axes = dataclasses.asdict(settings.mesh)
    for axis, size in axes.items():
        if size == 0:
            yield f"mesh.{axis} must be 1 or more, or -1 for the devices that are left."
    if settings.device.attention in ("splash", "cudnn") and model.attention_dropout:
        yield f"device.attention={settings.device.attention} needs model.attention_dropout=0."


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Sets dotted keys, and checks each one alone."""
    for name, value in values.items():
        value = checked(name, value)
        section, _, leaf = name.rpartition(".")
        if section:
            value = dataclasses.replace(getattr(settings, section), **{leaf: value})
        settings = dataclasses.replace(settings, **{section or leaf: value})
    return settings


def consistent(settings: Settings) -> Settings:
    """The same settings, if no key is at odds with another."""
    if conflict := next(conflicts(settings), None):
        raise TlmError(conflict)
    return settings


def freeze(config: ConfigDict | dict[str, Any]) -> Settings:
    return consistent(with_values(Settings(), flatten(config)))
