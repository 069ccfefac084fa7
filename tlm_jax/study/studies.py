"""What a sweep is to run: a table whose every cell has one or more settings to choose from."""

import dataclasses
import itertools
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tlm_jax.config import checking, loading, settling
from tlm_jax.config.schema import Settings, TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.read import files
from tlm_jax.read.tasks.reading import metrics_for
from tlm_jax.store import storage

Overrides = dict[str, Any]  # by dotted key, or `config`. A list is of values to choose from.
Settle = Callable[[Settings], Settings]  # gives the keys that a cell leaves open their defaults

_PRETRAINED_RATES = [3e-5, 3e-4]  # for a large encoder, and for a small one


@dataclasses.dataclass(frozen=True)
class Cell:
    """`choices` are by a phrase that names their tuned values."""

    row: str
    column: str
    choices: dict[str, Settings]


def _read_study(name: str) -> tuple[dict[str, Overrides], list[str]]:
    """Its rows, and the columns that it has when no task is given."""
    folder = loading.configs_dir() / "studies"
    path = Path(name) if Path(name).is_file() else folder / f"{name}.toml"
    if not path.is_file():
        shipped = ", ".join(sorted(p.stem for p in folder.glob("*.toml")))
        raise TlmError(f"There is no study {name}. Give a TOML file, or one of {shipped}.")
    try:
        study = tomllib.loads(path.read_text("utf-8-sig"))
        rows = {row: checking.flatten(keys) for row, keys in study["rows"].items()}
        return rows, study.get("columns", [])
    except (ValueError, KeyError, AttributeError) as error:
        raise TlmError(
            f"{path} must be TOML with a [rows.NAME] for each row: {error!r}."
        ) from error


def _combinations(values: Mapping[str, Sequence[Any]]) -> Iterator[tuple[str, Overrides]]:
    for chosen in itertools.product(*values.values()):
        overrides = dict(zip(values, chosen, strict=True))
        yield ", ".join(f"{key}={value}" for key, value in overrides.items()), overrides


def _by_key(flags: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    for key, *values in flags:
        if not values:
            raise TlmError(f"{key} has no values. Write, for example, --grid joint.rho1 3 19 99.")
    return {key: values for key, *values in flags}


def _columns(paths: Sequence[str], overrides: Overrides) -> dict[str, Overrides]:
    columns: dict[str, Overrides] = {}
    for number, path in enumerate(paths):
        name = files.split_suffix(storage.resolve(path))[0]
        column = {"task.path": path}
        if "task.metric" in overrides:
            asked = TaskOptions(metric=checking.checked("task.metric", overrides["task.metric"]))
            column["task.metric"] = metrics_for(asked, len(paths))[number]
        columns[path if name in columns else name] = column
    return columns


def _cell(row: str, column: str, keys: Overrides, settle: Settle) -> Cell:
    config = keys.pop("config").replace("{column}", column)
    tuned = {key: values for key, values in keys.items() if isinstance(values, list)}
    choices = {
        phrase: settle(loading.load_settings(config, keys | chosen))
        for phrase, chosen in _combinations(tuned)
    }
    if not choices or any(len(settings.task.path) > 1 for settings in choices.values()):
        raise TlmError(f"The row {row} must have a value for every key, and one task.")
    if any(settings.minutes for settings in choices.values()):
        raise TlmError(
            f"The row {row} has minutes, and runs that a clock sizes can share no work. Give the "
            "stages' steps."
        )
    return Cell(row, column, choices)


def plan(
    config: str,
    overrides: Overrides,
    *,
    tasks: Sequence[str] = (),
    study: str = "",
    grid: Sequence[Sequence[str]] = (),
    tune: Sequence[Sequence[str]] = (),
    pretrained: str = "",
    settle: Settle = settling.settled,
) -> list[Cell]:
    """Every cell, with its settings checked. The arguments are the flags of `tlm sweep`."""
    named, own_columns = _read_study(study) if study else ({"": {}}, [])
    fixed = {key: tuple(v) if isinstance(v, list) else v for key, v in overrides.items()}
    common = {"config": config} | fixed | _by_key(tune)
    rows = {
        ", ".join(filter(None, (name, phrase))) or config: common | keys | chosen
        for name, keys in named.items()
        for phrase, chosen in _combinations(_by_key(grid))
    }
    if pretrained:
        rows[f"fine-tuned {pretrained}"] = {
            **{key: value for key, value in fixed.items() if key.startswith(("task.", "mesh."))},
            "config": "finetune",
            "init_from": pretrained,
            "finetune.learning_rate": _PRETRAINED_RATES,
        }
    columns = _columns(tasks, fixed) or {name: {} for name in own_columns or [""]}
    return [
        _cell(row, column, keys | column_keys, settle)
        for column, column_keys in columns.items()
        for row, keys in rows.items()
    ]
