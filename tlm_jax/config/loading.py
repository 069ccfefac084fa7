"""Config files, by path or by shipped name, and the `--config.KEY=VALUE` flags that change them."""

import dataclasses
import inspect
import math
import re
import runpy
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from tlm_jax.config import arguments, checking, scaling, settling, tracking
from tlm_jax.config.schema import Paths, Settings
from tlm_jax.errors import TlmError
from tlm_jax.store import storage

_PREFIX = "--config."
# The shipped configs that need no argument. What any other file sets, but `paper.py`, is given.
RECIPES = ("demo", "quick", "cpu", "base", "fit", "gpu_quick", "gpu", "tpu", "finetune")


def configs_dir() -> Path:
    """Returns the shipped configs' folder, which is in the package only in a wheel."""
    package = Path(__file__).parents[1]
    installed = package / "_shipped/configs"
    return installed if installed.is_dir() else package.parent / "configs"


@arguments.checked
def default_config(flops: float = scaling.QUICK_FLOPS, platform: str = "auto") -> ConfigDict:
    """Returns every key at its default, which is that of `quick`, locked against new keys.

    Args:
        flops: those that training is to spend. The network and its stages are sized for them.
        platform: the value of `device.platform`. For `gpu` or `tpu`, the sizes suit one.
    """
    low, high = scaling.FLOPS_RANGE
    if not low <= flops <= high:
        raise TlmError(f"flops must be from {low:g} to {high:g}, not {flops:g}.")
    on_accelerator = platform not in ("auto", "cpu")
    values = scaling.sizes_for(flops, on_accelerator).values() | {"device.platform": platform}
    settings = checking.with_values(Settings(), values)
    if on_accelerator:  # one GPU is to be enough, and a slice is rented to suit the job
        devices = math.inf if platform == "tpu" else 1
        settings = checking.with_values(settings, scaling.on_accelerators(settings, devices))
    return tracking.as_config(settings)


def _find_config_file(file: str) -> Path:
    path = Path(file).expanduser()
    folder = configs_dir()
    if not path.is_file() and path.parent in (Path(), Path("configs")):
        path = folder / f"{path.stem}.py"
    if not path.is_file():
        shipped = ", ".join(sorted(p.stem for p in folder.glob("[a-z]*.py")))
        raise TlmError(f"There is no config {file}. Give a Python file, or one of {shipped}.")
    return path


def _is_recipe(path: Path) -> bool:
    """Goes by the content, as a checkout's `configs/` lies apart from the installed ones."""
    ours = configs_dir() / path.name
    return (
        path.stem in (*RECIPES, "paper")
        and ours.is_file()
        and ours.read_bytes() == path.read_bytes()
    )


def _run_config_file(path: Path, name: str) -> ConfigDict:
    file, _, argument = name.partition(":")
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        if not callable(get_config):
            raise TlmError(f"The config {file} must define get_config(), which returns the config.")
        if argument and not inspect.signature(get_config).parameters:
            raise TlmError(f"The config {file} takes no argument. Leave out ':{argument}'.")
        config = get_config(argument) if argument else get_config()
    except TlmError:
        raise
    except Exception as error:
        # ml_collections follows the name of a misspelt key with every other key and value.
        reason = re.sub(
            r" Other fields present:.*?(Did you mean|$)", r" \1", str(error), flags=re.S
        )
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise TlmError(
            f"The config {name} failed{''.join(lines[-1:])}: {type(error).__name__}: {reason}"
        ) from error
    if not isinstance(config, ConfigDict):
        raise TlmError(f"get_config() in {file} must return a ConfigDict.")
    return config


def load_settings(name: storage.PathLike, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Returns a config's settings, whose keys are not yet settled against each other."""
    file, colon, argument = str(name).partition(":")
    path = _find_config_file(file)
    settings = tracking.as_settings(_run_config_file(path, str(name)))
    if _is_recipe(path):
        recipe = path.stem + colon + argument.replace(" ", "")
        settings = dataclasses.replace(settings, recipe=recipe, given={})
    return checking.giving(settings, overrides or {})


@arguments.checked
def load_config(name: storage.PathLike, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a config.

    Args:
        name: a file or a shipped name, with its argument if it takes one: `paper:sciie,small`.
        overrides: new values by dotted key, such as `{"joint.steps": 100}`.
    """
    return tracking.as_config(settling.settled(load_settings(name, overrides)))


def given_twice(flag: str, first: str, second: str) -> TlmError:
    return TlmError(
        f"{flag} takes one value, but is given twice: as '{first}' and as '{second}'. Give it "
        "once, or run the command once for each."
    )


def split_overrides(arguments: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Separates `--config.KEY=VALUE` and `--config.KEY VALUE` from the other arguments."""
    overrides: dict[str, Any] = {}
    others = []
    queue = list(arguments)
    while queue:
        argument = queue.pop(0)
        if not argument.startswith(_PREFIX):
            others.append(argument)
            continue
        key, equals, value = argument.removeprefix(_PREFIX).partition("=")
        if key not in checking.KEYS:
            raise checking.unknown_key(key)
        kind = checking.KEYS[key].type
        if not equals and queue and not queue[0].startswith("--"):
            value = queue.pop(0)
        elif not equals and kind is bool:
            value = "true"
        elif not equals:
            raise TlmError(f"{argument} needs a value, as in {argument}=VALUE.")
        is_name = kind is str and not checking.KEYS[key].metadata.get("choices")
        if is_name and overrides.get(key, value) != value:
            raise given_twice(_PREFIX + key, overrides[key], value)
        overrides[key] = [*overrides.get(key, []), value] if kind == Paths else value
    return overrides, others
