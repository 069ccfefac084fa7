"""What a model is given of a file: its own column, and a text for each row."""

import csv
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.model.stand_ins import model_of
from tests.support import write_jsonl
from tests.task_files import TEXTS, write_csv
from tlm_jax import TlmError
from tlm_jax.config.schema import TaskOptions
from tlm_jax.kinds.classification import Classification
from tlm_jax.model.input_files import InputFiles
from tlm_jax.model.scoring.split import Origin
from tlm_jax.read import sources


def texts_of(path, trained_on="text", reading=None, **options):
    model = model_of(Classification(), Origin("hash", {"text": trained_on}, reading=reading or {}))
    return list(InputFiles(sources.find(str(path)), model, TaskOptions(**options)).texts(""))


@settings(max_examples=15)
@given(st.lists(st.sampled_from(["", "late", "two words"]), max_size=6))
def test_each_row_gives_one_text_in_every_format(tmp_path, start):
    texts = [*start, "last"]
    cells = [text or None for text in texts]
    for name in ("one.csv", "one.tsv", "one.txt"):
        (tmp_path / name).write_text("\n".join(["text", *texts, ""]))
    (tmp_path / "lines.txt").write_text("\n".join(texts))
    (tmp_path / "array.json").write_text(json.dumps(cells))
    write_csv(tmp_path / "quoted.csv", ["text"], [[text] for text in texts])
    write_csv(tmp_path / "two.csv", ["text", "id"], [[text, text and 1] for text in texts])
    write_jsonl(tmp_path / "rows.jsonl", [{"text": cell} for cell in cells])
    pq.write_table(pa.table({"text": cells}), tmp_path / "table.parquet")
    book = openpyxl.Workbook()
    for cell in ["text", *cells]:
        book.active.append([cell])
    book.save(tmp_path / "book.xlsx")
    found = {path.name: texts_of(path) for path in tmp_path.iterdir()}
    assert len(found) == 10 and found == dict.fromkeys(found, texts)


@pytest.mark.parametrize(
    ("trained_on", "header"),
    [
        ("They said", ("They wrote", "comment")),
        ("They said", ("They wrote", "text")),
        ("They said", ("They wrote", "state")),
        ("They said", ("review", "state")),
        ("review", ("They wrote", "comment")),
        ("title,body", ("body", "state")),
    ],
)
def test_no_other_column_stands_in_for_the_one_of_training(tmp_path, trained_on, header):
    path = write_csv(tmp_path / "a.csv", header, [(text, "new") for text in TEXTS[:4]])
    with pytest.raises(TlmError, match=rf"'{trained_on}'.*--text_column"):
        texts_of(path, trained_on)
    assert texts_of(path, trained_on, text_column=header[0]) == TEXTS[:4]


@pytest.mark.parametrize(
    ("trained_on", "name"),
    [("They said", "they_said"), ("They said", "text"), ("text", "Review"), ("column 1", "body")],
)
def test_a_column_that_can_mean_nothing_else_is_read(tmp_path, trained_on, name):
    path = write_csv(tmp_path / "a.csv", ("id", name), enumerate(TEXTS[:4]))
    assert texts_of(path, trained_on) == TEXTS[:4]


@pytest.mark.parametrize("header", [("n", "They said"), ("label", "words"), ("", "0")])
def test_a_header_gets_no_prediction_when_the_column_is_numbered(tmp_path, header):
    path = write_csv(tmp_path / "a.csv", header, enumerate(TEXTS[:4]))
    assert texts_of(path, "They said", text_column="1") == TEXTS[:4]


def test_a_file_is_read_by_its_own_encoding(tmp_path):
    texts = ["Посылка не пришла вовремя", "С карты списали деньги дважды"]
    for encoding in ("utf-8", "cp1251"):
        with open(tmp_path / "a.csv", "w", encoding=encoding, newline="") as file:
            csv.writer(file).writerows([text] for text in ["text", *texts])
        assert texts_of(tmp_path / "a.csv", reading={"encoding": "cp1253"}) == texts


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("ｌａｔｅ\u3000ａｇａｉｎ！", "late again!"),
        ("it is 𝐥𝐚𝐭𝐞", "it is late"),
        ("ＩＤを忘れました！", "ＩＤを忘れました！"),
        ("5 m² and ½ a ﬂoor…", "5 m² and ½ a ﬂoor…"),
    ],
)
def test_styled_letters_become_plain_and_ordinary_text_stays(tmp_path, text, wanted):
    assert texts_of(write_csv(tmp_path / "a.csv", ["text"], [[text]])) == [wanted]
    chunks = model_of(Classification(paired=True))._chunks([(text, text)])
    assert [chunk.texts for chunk in chunks] == [[(wanted, wanted)]]
