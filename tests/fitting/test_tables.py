"""`fit` on a table that is in memory."""

import pandas as pd
import polars as pl
import pytest

import tlm_jax
from tests import support
from tests.pretending import pretend

ROWS = support.examples(120, 0)


def fit(task, workdir):
    with pretend():
        return tlm_jax.fit(task, minutes=0.2, workdir=workdir)


def test_a_table_gives_the_run_that_its_file_does(tmp_path):
    wanted = fit(support.write_jsonl(tmp_path / "table.jsonl", ROWS), tmp_path / "file")
    mixed = pd.DataFrame(ROWS, index=range(500, 620)).assign(
        id=[1, "a", None] * 40, meta=[{}] * 120
    )
    for name, table in {
        "pandas": mixed.astype({"label": "category"}),
        "polars": pl.DataFrame(ROWS),
    }.items():
        assert fit(table, tmp_path / name) == wanted | {"workdir": str(tmp_path / name)}
    assert fit(pl.DataFrame(ROWS), tmp_path / "pandas")["dev"] == wanted["dev"]  # it is reused


def test_a_dictionary_has_the_splits(tmp_path):
    tables = {"train": pd.DataFrame(ROWS[:100]), "validation": pd.DataFrame(ROWS[100:])}
    assert fit(tables, tmp_path)["examples"] == {"train": 100, "dev": 20, "test": 0}


@pytest.mark.parametrize(
    ("task", "message"), [(3, "not a int"), ({"text": ["a"]}, "under 'train'")]
)
def test_what_is_no_table_is_refused(task, message, tmp_path):
    with pytest.raises(tlm_jax.TlmError, match=message):
        fit(task, tmp_path)
