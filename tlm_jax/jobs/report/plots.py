"""The figures, as PNG bytes."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tlm_jax.config.schema import STAGE_NAMES

Points = Sequence[tuple[float, float]]

_LOSSES = {
    "external_mlm_loss": "MLM, selected text",
    "task_mlm_loss": "MLM, task",
    "task_loss": "task",
}


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # slow to import

    return Figure((width, height), dpi=130, layout="constrained")


def _png(figure: Any) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks
        figure.savefig(image, format="png", metadata={"Software": None})
    return image.getvalue()


def _tidy(axes: Any, title: str, x: str) -> None:
    axes.set_title(title, loc="left", fontsize=10, parse_math=False)
    axes.set_xlabel(x)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)


def curves(rows: Sequence[dict[str, Any]], metric: str) -> bytes | None:
    """A panel for each stage's losses and one for dev, from those with two rows or more."""

    def series(stage: str, fields: Mapping[str, str]) -> dict[str, Points]:
        found: dict[str, Points] = {}
        for field, name in fields.items():
            points = [(r["step"], r[field]) for r in rows if r["stage"] == stage and field in r]
            if len(points) > 1:
                found[name] = points
        return found

    terms = sorted({field for row in rows for field in row if field.endswith("_loss")})
    losses = {field: _LOSSES.get(field, field) for field in terms}
    panels = {}
    for stage in STAGE_NAMES:
        panels[f"{stage}: loss"] = series(stage, losses)
        panels[f"{stage}: dev {metric}"] = series(stage, {"dev": "dev"})
    shown = [title for title, lines in panels.items() if lines]
    if not shown:
        return None
    figure = _figure(9, 2.6)
    for number, title in enumerate(shown, 1):
        axes = figure.add_subplot(1, len(shown), number)
        for name, points in panels[title].items():
            steps, values = zip(*points, strict=True)
            axes.plot(steps, values, ".-" if len(points) < 30 else "-", label=name)
        _tidy(axes, title, "step")
        if len(panels[title]) > 1:
            axes.legend(frameon=False, fontsize=8)
    return _png(figure)


def attention_grid(maps_NHLL: np.ndarray, title: str = "") -> bytes:
    """A map for each layer and head. In a map, a row is a query and a column a key."""
    layers, heads, length, _ = maps_NHLL.shape
    side = length + 1  # a blank line parts the maps
    tiles = np.pad(maps_NHLL, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan)
    inches = min(1.2, 9 / max(layers, heads))
    title_inches = 4 if title else 0
    figure = _figure(max(title_inches, heads * inches + 0.6), layers * inches + 0.6)
    axes = figure.add_subplot()
    mosaic = tiles.swapaxes(1, 2).reshape(layers * side, heads * side)
    axes.imshow(mosaic, cmap="Blues", vmin=-0.06, vmax=1, interpolation="nearest")
    axes.set_xticks(np.arange(heads) * side + length / 2 - 0.5, map(str, range(heads)))
    axes.set_yticks(np.arange(layers) * side + length / 2 - 0.5, map(str, range(layers)))
    axes.set(xlabel="head", ylabel="layer", frame_on=False)
    axes.tick_params(length=0)
    figure.suptitle(title, fontsize=8, parse_math=False)
    return _png(figure)


def score_against_flops(
    panels: Mapping[str, Mapping[str, tuple[float, float, float]]],
) -> bytes:
    """For each task, each row's (FLOPs, mean, deviation). A row with no FLOPs is a level line."""
    across = min(len(panels), 4)
    down = -(-len(panels) // across)
    figure = _figure(4 * across + 2.5, 3.2 * down)
    names = list(dict.fromkeys(name for rows in panels.values() for name in rows))
    legend = {}  # a row has one colour and one entry, whichever panels it is in
    for number, (task, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, number)
        for name, (flops, mean, deviation) in rows.items():
            i = names.index(name)
            if flops:
                marker = "osD^"[i // 10 % 4]
                drawn = axes.errorbar(flops, mean, deviation, fmt=marker, capsize=3, color=f"C{i}")
            else:
                drawn = axes.axhline(mean, linestyle=":", color=f"C{i}")
            legend[name.replace("$", r"\$")] = drawn
        axes.set(xscale="log", ylabel="score")
        _tidy(axes, task, "training FLOPs")
    figure.legend(list(legend.values()), list(legend), loc="outside right upper", frameon=False)
    return _png(figure)
