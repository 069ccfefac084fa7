import zipfile

import openpyxl
import pytest

from tests.read.test_tables import read
from tests.task_files import TEXTS, examples_in
from tests.task_files import read as read_task
from tlm_jax import TlmError, build_index

ROWS = [(f"row {i}", "ab"[i // 3]) for i in range(6)]
TABLE = [("text", "label"), *ROWS]


def save(folder, sheets, active=0, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.active = active
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def rewrite(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(b"<v />", b"<v></v>").replace(old, new))
    return path


def test_the_active_sheet_is_read_unless_another_is_named(tmp_path):
    path = save(tmp_path, {"Old": TABLE[:3], "New": TABLE}, active=1)
    assert read(path) == ROWS
    assert read(path, sheet="old") == ROWS[:2]
    with pytest.raises(TlmError, match=r"no sheet 'Data'\. Its sheets are 'Old', 'New'"):
        read(path, sheet="Data")


def test_a_task_and_an_index_remember_their_sheet(tmp_path):
    rows = [("text", "label"), *zip(TEXTS[:30], "ab" * 15, strict=True)]
    path = save(tmp_path, {"Few": TABLE, "Many": rows})
    task = read_task(path, sheet="Many")
    assert (len(examples_in(task)), task.reading["sheet"]) == (30, "Many")
    for sheet in ("Many", None):
        assert build_index(path, tmp_path / "index", sheet=sheet)["passages"] == 30
    with pytest.raises(TlmError, match="sheet"):
        build_index(path, tmp_path / "index", sheet="Few")


def test_a_cover_is_passed_over_only_for_the_one_table(tmp_path):
    cover = [("Coded in March",), ("See the next sheet",)]
    assert read(save(tmp_path, {"Cover": cover, "Data": TABLE})) == ROWS
    path = save(tmp_path, {"Cover": cover, "Data": TABLE, "More": TABLE[:2]})
    with pytest.raises(TlmError, match=r"'Cover', 'Data', 'More'.*--sheet"):
        read(path)
    assert read(path, sheet="Data") == ROWS


def test_a_merged_cell_labels_its_own_rows_and_no_more(tmp_path):
    rows = [("A title",), *TABLE, ("not yet labelled",)]
    path = save(tmp_path, {"Data": rows}, merged=["A1:B1", "B3:B5", "B6:B8"])
    assert read(path) == [*ROWS, ("not yet labelled", None)]


def test_formulas_need_stored_values_only_where_they_are_read(tmp_path):
    rows = [("text", "label", "size"), *((*row, "=LEN(A2)") for row in ROWS)]
    path = save(tmp_path, {"Data": rows})
    assert read(path) == ROWS
    with pytest.raises(TlmError, match="line 2: 6 cells are formulas with no stored value"):
        read(path, label="size")
    with pytest.raises(TlmError, match="6 cells are formulas"):
        read(rewrite(path, b"<v></v>", b"<v>0</v>"), label="size")  # as XlsxWriter stores them
    calculated = rewrite(path, b' fullCalcOnLoad="1"', b"")
    assert read(calculated, label="size") == [(text, 0) for text, _ in ROWS]


def test_a_test_sheet_is_not_trained_on_because_it_was_left_open(tmp_path):
    rows = [("text", "label"), *zip(TEXTS, "ab" * 12, strict=False)]
    path = save(tmp_path, {"Train": rows, "Test": TABLE}, active=1)
    with pytest.raises(TlmError, match=r"'Test' is the active one.*--sheet"):
        read_task(path)
    assert len(examples_in(read_task(path, sheet="Train"))) == 24
