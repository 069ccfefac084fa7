"""Draws the plot in docs/results.md from the table of scores above it."""

import itertools
from pathlib import Path

from tlm_jax.jobs.report import findings, plots
from tlm_jax.store import storage

DOCS = Path(__file__).parents[1] / "docs"
TEST_COLUMNS = {"SciERC, test macro-F1": 3, "ChemProt, test micro-F1": 5}


def table_rows(page: str) -> list[list[str]]:
    lines = page[page.index("| | FLOPs |") :].splitlines()[2:]
    return [
        [cell.strip() for cell in line.replace("*", "").replace("`", "").split("|")[1:-1]]
        for line in itertools.takewhile(bool, lines)
    ]


def point(flops: str, score: str) -> tuple[float, float, float]:
    mean, _, deviation = score.partition("±")
    return float(flops or 0), float(mean), float(deviation or 0)


def main() -> None:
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
