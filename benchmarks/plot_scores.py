"""Draws the plots in docs/results.md and docs/scaling.md from the tables above them."""

import itertools
from pathlib import Path

from matplotlib.figure import Figure

from tlm_jax.config import scaling
from tlm_jax.jobs.report import findings, plots
from tlm_jax.store import storage

DOCS = Path(__file__).parents[1] / "docs"
TEST_COLUMNS = {"SciERC, test macro-F1": 3, "ChemProt, test micro-F1": 5}


def table_rows(page: str, start: str = "| | FLOPs |") -> list[list[str]]:
    lines = page[page.index(start) :].splitlines()[2:]
    return [
        [cell.strip() for cell in line.replace("*", "").replace("`", "").split("|")[1:-1]]
        for line in itertools.takewhile(bool, lines)
    ]


def point(flops: str, score: str) -> tuple[float, float, float]:
    mean, _, deviation = score.partition("±")
    return float(flops or 0), float(mean), float(deviation or 0)


def draw_ladder() -> None:
    rows = table_rows((DOCS / "scaling.md").read_text("utf-8"), "| FLOPs | shape |")
    rules = {row[0]: scaling.sizes_for(float(row[0])) for row in rows}
    own = [row for row in rows if row[1] == f"{rules[row[0]].layers} × {rules[row[0]].width}"]
    figure = Figure((10, 3.4), layout="constrained")
    panels = {"SciERC, dev macro-F1": 2, "ChemProt, dev micro-F1": 4}
    for axes, (title, column) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for some, style, label in (rows, "C1x", "neighbouring shapes"), (own, "C0o-", "the rule"):
            points = [(float(row[0]), float(row[column])) for row in some]
            axes.plot(*zip(*points, strict=True), style, label=label)
        axes.axvspan(float(own[-1][0]), 1e19, color="0.93", label="not measured")
        for name, flops in {"gpu_quick": 1.6e16, "gpu, tpu": 3e18}.items():
            axes.axvline(flops, linestyle=":", color="0.5")
            axes.text(
                flops, 0.97, f"{name} ", ha="right", va="top", transform=axes.get_xaxis_transform()
            )
        axes.set(title=title, xscale="log", xlabel="FLOPs", xlim=(3e11, 1e19))
    axes.legend(loc="lower center", fontsize=8)
    figure.savefig(DOCS / "images/ladder.png", dpi=110)


def main() -> None:
    draw_ladder()
    rows = table_rows((DOCS / "results.md").read_text("utf-8"))
    majority = findings.BASELINE_NAMES["majority"]
    rows = [row for row in rows if row[0] != majority]  # it flattens the rest
    panels = {
        title: {row[0]: point(row[1], row[column]) for row in rows if row[column]}
        for title, column in TEST_COLUMNS.items()
    }
    storage.write_bytes(str(DOCS / "images/scores.png"), plots.score_against_flops(panels))


if __name__ == "__main__":
    main()
