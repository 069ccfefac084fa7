"""Settles what the user gave against the recipe, and against a folder that is continued."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from tlm_jax.config import checking
from tlm_jax.config.architectures import ARCHITECTURES
from tlm_jax.config.schema import Settings
from tlm_jax.errors import TlmError
from tlm_jax.store.progress import log


class _Conflict(NamedTuple):
    """Keys that are each right alone. `remedies` has a value for each key that could yield."""

    message: str
    remedies: Mapping[str, Any] = {}


def _rounded_up(number: int, multiple: int) -> int:
    return multiple * math.ceil(number / multiple)


def _of_the_model(settings: Settings) -> Iterator[_Conflict]:
    model = settings.model
    is_rotary = ARCHITECTURES[model.arch].positions == "rotary"
    unit = 2 if is_rotary else 1  # rotary positions turn a head's numbers in pairs
    if model.width % (unit * model.heads):
        fewer = [n for n in range(1, model.heads) if model.width % (unit * n) == 0]
        remedies = {"model.heads": fewer[-1]} if fewer else {}
        yield _Conflict(
            f"model.width ({model.width}) must be a multiple of model.heads ({model.heads})"
            + (", and an even one for rotary positions." if is_rotary else "."),
            remedies | {"model.width": _rounded_up(model.width, unit * model.heads)},
        )
    if model.local_layers and not is_rotary:
        yield _Conflict(
            f"model.local_layers needs model.arch=modern, as a stock {model.arch} has none.",
            {"model.local_layers": 0},
        )
    if model.local_layers >= model.layers:
        yield _Conflict(
            f"model.local_layers ({model.local_layers}) must leave one of model.layers "
            f"({model.layers}) global.",
            {"model.local_layers": model.layers - 1, "model.layers": model.local_layers + 1},
        )
    if settings.device.attention in ("splash", "cudnn") and model.attention_dropout:
        yield _Conflict(
            f"device.attention={settings.device.attention} needs model.attention_dropout=0.",
            {"model.attention_dropout": 0.0},
        )
    if settings.vectors.size % 4:
        yield _Conflict(f"vectors.size ({settings.vectors.size}) must be a multiple of 4.")


def _of_the_stages(settings: Settings) -> Iterator[_Conflict]:
    joint = settings.joint
    for name, stage in settings.stages.items():
        if stage.batch_size % stage.accumulation:
            yield _Conflict(
                f"{name}.batch_size ({stage.batch_size}) must be a multiple of "
                f"{name}.accumulation ({stage.accumulation}).",
                {
                    f"{name}.accumulation": math.gcd(stage.batch_size, stage.accumulation),
                    f"{name}.batch_size": _rounded_up(stage.batch_size, stage.accumulation),
                },
            )
    if joint.external_only and settings.selection.method == "none":
        yield _Conflict("joint.external_only needs selected text, but selection.method is none.")
    if joint.external_only and joint.steps and not settings.finetune.steps:
        yield _Conflict(
            "finetune.steps=0 scores the joint head, which joint.external_only never trains."
        )
    if not (settings.trains or settings.init_from):
        yield _Conflict("joint.steps and finetune.steps are both 0, so there is nothing to train.")
    for axis, size in vars(settings.mesh).items():
        if size == 0:
            yield _Conflict(f"mesh.{axis} must be 1 or more, or -1 for the devices that are left.")


def settled(settings: Settings, fixed: Collection[str] = ()) -> Settings:
    """Returns settings in which no key is at odds with another.

    A value of the recipe yields to a given one, with a notice. A conflict between values that are
    given, or `fixed` by a folder, is an error.
    """
    while conflicts := [*_of_the_model(settings), *_of_the_stages(settings)]:
        message, remedies = conflicts[0]
        free = [name for name in remedies if name not in settings.given and name not in fixed]
        if not free:
            raise TlmError(message)
        log.warning(f"{message} So {free[0]} is {remedies[free[0]]}.")
        settings = checking.with_values(settings, {free[0]: remedies[free[0]]})
    return settings


def tell_kept(folder: str, values: Mapping[str, Any]) -> None:
    if values:
        listed = ", ".join(f"{name}={value}" for name, value in values.items())
        log.warning(f"{folder} keeps the settings it was made with: {listed}.")


def continued(
    settings: Settings,
    stored: Mapping[str, Any],
    folder: str,
    recipe: str = "",
    asked: Mapping[str, Any] = {},
) -> Settings:
    """Returns the settings with the values that `folder` has `stored`, where none was given.

    To name another recipe than the folder's is to give all of its values. To give a value that
    was `asked` for at first is to accept what the clock has since made of it.
    """
    today = checking.values_of(settings)
    named = checking.KEYS if recipe not in ("", settings.recipe) else settings.given
    given = [key for key in named if key not in asked or asked[key] != today[key]]
    kept = {k: v for k, v in stored.items() if k not in given or checking.is_open(k, today[k])}
    try:
        settings = checking.with_values(settings, kept)
    except TlmError as error:
        raise TlmError(f"The settings in {folder} are damaged, or too new. {error}") from error
    changed = {
        name: value
        for name, value in checking.values_of(settings).items()
        if value != today[name]
        and name in checking.KEYS
        and not checking.is_open(name, today[name])
    }
    if not settings.minutes:  # or the list would be of all that the clock has chosen
        tell_kept(folder, changed)
    return settings


def contradictions(settings: Settings, stored: Mapping[str, Any]) -> list[str]:
    """Returns a phrase for each of a run's `stored` values that the settings would change."""
    was = checking.values_of(checking.with_values(settings, stored))
    return [
        f"{name} was {was[name]}, and is now {value}"
        for name, value in checking.values_of(settings).items()
        if checking.is_binding(name) and value != was[name]
    ]
