"""What the flags of `predict` add to a prediction, and `embed`."""

import csv
import datetime

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import tlm_jax
from tests.model.stand_ins import model_of
from tests.pretending import pretend
from tests.support import read_jsonl, write_jsonl
from tlm_jax import TlmError
from tlm_jax.cli import launcher
from tlm_jax.kinds.multilabel import Multilabel
from tlm_jax.kinds.regression import Regression
from tlm_jax.store import csv_rows

ROWS = [
    {"id": "007", "text": "soup oven bread", "label": "=1+1"},
    {"id": "1e3", "text": "", "label": "a, b"},
    {"id": "NA", "text": "moon star dawn", "label": "c"},
]
TEXTS = [row["text"] for row in ROWS]


def tlm(name, **flags):
    launcher._launch([name, *(f"--{flag}={value}" for flag, value in flags.items())])


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def saved(path):
    table = [list(ROWS[0]), *(list(row.values()) for row in ROWS)]
    if path.suffix == ".jsonl":
        write_jsonl(path, ROWS)
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in table:
            book.active.append(cells)
        book.active["C2"].data_type = "s"
        book.save(path)
    else:
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows(table)
    return path


@pytest.fixture(scope="module")
def linear_run(task, tmp_path_factory):
    with pretend():
        tlm_jax.fit(task, minutes=0.2, workdir=(out := tmp_path_factory.mktemp("linear")))
    return out


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet", "xlsx"])
def test_kept_cells_stay_as_they_are_beside_their_rows(linear_run, tmp_path, monkeypatch, ending):
    monkeypatch.setattr("tlm_jax.model.model._CHUNK_TEXTS", 2)
    flags = {"run": linear_run, "input": saved(tmp_path / f"in.{ending}"), "keep": "id,label,text"}
    tlm("predict", **flags, out=tmp_path / "out.jsonl")
    tlm("predict", **flags, out=tmp_path / "out.csv", top_k=2)
    rows, table = read_jsonl(tmp_path / "out.jsonl"), read_csv(tmp_path / "out.csv")
    assert [(r["id"], r["text"] or "", r["input_label"]) for r in rows] == [
        tuple(row.values()) for row in ROWS
    ]
    assert [(r["id"], r["input_label"], r["label"], r["top_1"]) for r in table] == [
        ("007", "'=1+1", "food", "food"),
        ("1e3", "a, b", "", ""),
        ("NA", "c", "sky", "sky"),
    ]
    assert list(table[0])[-2:] == ["top_2", "top_2_probability"] and len(table[0]) == 8
    assert float(table[0]["top_2_probability"]) == sorted(rows[0]["probabilities"].values())[1]


def test_other_cells_and_plain_text_can_be_kept(linear_run, tmp_path):
    row = {"text": "soup", "n": 2**62 + 1, "day": datetime.date(2020, 1, 2), "user": {"id": "01"}}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "in.parquet")
    write_jsonl(tmp_path / "in.jsonl", [{"text": "soup", "id": 10**25 + 1}])
    (tmp_path / "in.txt").write_text("soup oven\n")
    for source, keep, wanted in (
        ("in.parquet", "n,day,user.id", [2**62 + 1, "2020-01-02", "01"]),
        ("in.jsonl", "id", [str(10**25 + 1)]),
        ("in.txt", "file,text", ["in.txt", "soup oven"]),
    ):
        flags = {"run": linear_run, "input": tmp_path / source, "out": tmp_path / f"{source}.jsonl"}
        with pytest.raises(TlmError, match=r"column 'key'.*--keep"):
            tlm("predict", **flags, keep="key")
        tlm("predict", **flags, keep=keep)
        assert list(read_jsonl(flags["out"])[0].values())[:-2] == wanted


@given(st.lists(st.text(st.sampled_from('a0,"\r\n =@'), max_size=5), min_size=1, max_size=4))
def test_a_csv_line_reads_back_and_holds_no_formula(cells):
    (read,) = csv.reader([csv_rows.line(cells).decode()])
    assert [cell.removeprefix("'") for cell in read] == cells
    assert not any(cell.startswith(("=", "@")) for cell in read)


def test_an_unsure_row_abstains_and_wrong_arguments_are_named(linear_run):
    model = tlm_jax.load(linear_run)
    texts = ["soup oven bread", "the of and"]
    sure, unsure = (max(row["probabilities"].values()) for row in model.predict(texts))
    rows = model.predict(texts, min_confidence=sure, top_k=1)
    assert [row["label"] for row in rows] == ["food", None]
    assert [list(row["probabilities"].values()) for row in rows] == [[sure], [unsure]]
    for name, value in (("top_k", 0), ("top_k", "few"), ("min_confidence", 90), ("topk", 1)):
        with pytest.raises(TlmError, match=name):
            model.stream(texts, **{name: value})
    for texts in ("one", 5, None):
        with pytest.raises(TlmError, match="texts must be a list"):
            model.embed(texts)
    with pytest.raises(TlmError, match="has no network"):
        model.embed(["soup"])


def test_several_labels_are_as_sure_as_the_least_sure_and_a_regression_refuses():
    readings = np.array([[0.9, 0.1], [0.99, 0.4], [0.05, 0.05]])
    model = model_of(Multilabel(("a", "b")), outputs=lambda _: special.logit(readings))
    rows = model.predict(["one", "two", "three"], min_confidence=0.8)
    assert [row["label"] for row in rows] == [["a"], None, []]
    with pytest.raises(TlmError, match="min_confidence needs classes"):
        model_of(Regression()).stream(["one"], min_confidence=0.8)


def test_embed_writes_the_vectors_that_python_gives(run, tmp_path, monkeypatch):
    monkeypatch.setattr("tlm_jax.model.model._CHUNK_TEXTS", 2)
    model = tlm_jax.load(run)
    vectors = model.embed(TEXTS)
    assert not vectors[1].any() and model.embed([]).shape == (0, 32)

    source = saved(tmp_path / "in.csv")
    tlm("embed", run=run, input=source, out=tmp_path / "out.npy")
    tlm("embed", run=run, input=source, out=tmp_path / "out.parquet", keep="id")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), vectors)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "id": ["007", "1e3", "NA"],
        "embedding": vectors.tolist(),
    }


def test_an_encoder_with_no_task_head_embeds(run, tmp_path):
    tlm_jax.export_hf(run, tmp_path / "encoder", head="mlm")
    assert "MaskedLM" in (tmp_path / "encoder/config.json").read_text()
    tlm("embed", run=tmp_path / "encoder", input=saved(tmp_path / "in.csv"), out=tmp_path / "a.npy")
    wanted = tlm_jax.load(run / "checkpoints/joint").embed(TEXTS)
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), wanted, atol=1e-5)
