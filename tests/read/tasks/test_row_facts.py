"""Groups, dates and weights of rows, and further files of a task."""

import collections
import csv
import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tlm_jax import TlmError
from tlm_jax.config.schema import TaskOptions
from tlm_jax.read.tasks import cutting, dates, reading

FIRST_DAY = datetime.date(2023, 11, 1)
ROWS = [
    row | {"Customer": f"c{n * 7 % 60}", "when": FIRST_DAY + datetime.timedelta(n * 37 % 150)}
    for n, row in enumerate(support.examples(300, 0))
]


def write(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def read(path, rows, **options):
    return reading.read_task(write(path, rows), TaskOptions(**options))


def rows_by_split(task):
    return {name: [ROWS[place.line - 2] for place in its] for name, its in task.places.items()}


@pytest.mark.parametrize("by_date", [{}, {"date_column": "when"}])
def test_a_customer_is_in_one_split_however_the_name_is_typed(tmp_path, by_date):
    typed = [
        row | {"Customer": row["Customer"].upper()} if n % 7 else row for n, row in enumerate(ROWS)
    ]
    task = read(tmp_path / "t.csv", typed, group_column="customer", **by_date)
    owners = [{row["Customer"] for row in rows} for rows in rows_by_split(task).values()]
    assert sum(map(len, owners)) == 60 and all(owners) and len(task.splits["train"]) > 180


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%y 14:05",
        "%d.%m.%Y",
        "14:05 %d/%m/%Y",
        "%B %d, %Y",
        "%d-%b-%y",
        "%Y%m%d",
    ],
)
def test_test_has_the_latest_rows_in_any_spelling(tmp_path, form):
    spelt = [row | {"when": row["when"].strftime(form)} for row in ROWS]
    found = rows_by_split(read(tmp_path / "t.csv", spelt, date_column="when"))
    train, dev, test = (sorted(row["when"] for row in rows) for rows in found.values())
    assert train[-1] < dev[0] and dev[-1] < test[0] and len(dev) == len(test) == 30


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "03/02/2024"], "ambiguous"),
        (["13/02/2024", "02/13/2024"], "month first"),
        (["24-03-01", "24-03-17", "23-11-30"], "may begin with its year"),
        (["2024-01-01", "yesterday"], "'yesterday' is no date"),
        (["March 4"], "has no year"),
        (["31122024"], "is no date"),
        (["311223", "010224"], "is no date"),
        (["12.2023", "01.2024"], "is no date"),
        (["10:00 03/04/2024", "10:00 05/03/2024"], "ambiguous"),
    ],
)
def test_dates_that_could_be_misread_are_refused(cells, message):
    with pytest.raises(TlmError, match=message):
        dates.as_times(cells, lambda cell: "there")


def test_time_zones_count_and_iso_dates_are_not_turned_round():
    cells = ["2024-03-04T23:00:00-05:00", "2024/03/05 01:00", "13/03/2024", "", "2024-04-03"]
    assert np.argsort(dates.as_times(cells, str)).tolist() == [1, 0, 2, 4, 3]


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 20)), min_size=1), st.booleans())
def test_no_row_of_train_is_later_than_a_held_out_group(rows, grouped):
    times, owners = np.array(rows, float).T
    owners = owners if grouped else np.arange(len(rows))
    splits = cutting.cut_by_time(times, ["dev", "test"], owners if grouped else None)
    latest = collections.defaultdict(list)
    for owner in set(owners):
        (split,) = {splits[row] for row in np.flatnonzero(owners == owner)}
        latest[split].append(times[owners == owner].max())
    assert max(latest["train"]) < min(latest["dev"] + latest["test"], default=np.inf)
    assert max(latest["dev"], default=-1) < min(latest["test"], default=np.inf)


def test_weights_follow_their_rows_and_are_part_of_the_task(tmp_path):
    rows = [row | {"w": n % 4} for n, row in enumerate(ROWS)]
    rows[5]["label"] = ""
    task = read(tmp_path / "t.csv", rows, weight_column="w")
    for name, places in task.places.items():
        assert task.facts[name]["weight"].tolist() == [(place.line - 2) % 4 for place in places]
    assert sum(map(len, task.splits.values())) == 224
    rows[1]["w"] = 9
    assert read(tmp_path / "t.csv", rows, weight_column="w").fingerprint != task.fingerprint


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"w": -1}, {"weight_column": "w"}, "line 2: the weight '-1'"),
        ({"w": "heavy"}, {"weight_column": "w"}, "the weight 'heavy'"),
        ({"w": 0}, {"weight_column": "w"}, "weight of zero"),
        ({}, {"group_column": "thread"}, "no such column 'thread'.*--group_column"),
        ({"Customer": "one"}, {"group_column": "Customer"}, "1 different groups are too few"),
        ({"when": "2024-01-01"}, {"date_column": "when"}, "1 different dates are too few"),
    ],
)
def test_a_column_that_cannot_serve_is_named(tmp_path, change, options, message):
    with pytest.raises(TlmError, match=message):
        read(tmp_path / "t.csv", [row | change for row in ROWS], **options)


def test_further_rows_join_train_and_leave_dev_and_test_as_they_were(tmp_path):
    first = [{"body": row["text"], "queue": row["label"]} for row in ROWS]
    columns = {"text_column": "body", "label_column": "queue"}
    further = [
        {"text": r["text"], "guess": "sea", "label": r["label"].title()}
        for r in support.examples(40, 5)
    ]
    further[0]["label"] = ""
    more = (write(tmp_path / "next.csv", further),)
    alone = read(tmp_path / "t.csv", first, **columns)
    both = read(tmp_path / "t.csv", first, more=more, **columns)
    assert all(both.splits[name] == alone.splits[name] for name in ("dev", "test"))
    assert len(both.splits["train"]) == len(alone.splits["train"]) + 39 == len(both.known("train"))
    assert both.scheme == alone.scheme and both.reading[reading.FIRST_FILE] == alone.fingerprint
    with pytest.raises(TlmError, match="given twice"):
        read(tmp_path / "t.csv", first, more=more * 2, **columns)
    with pytest.raises(TlmError, match=r"next\.csv.*--group_column"):
        read(tmp_path / "t.csv", ROWS, more=more, group_column="Customer")


@pytest.mark.parametrize("typed", ['["sea","sky"]', "sea;sky", "Sky, sea"])
@pytest.mark.parametrize("joined", ['["food", "sea"]', "food;sea"])
def test_a_further_file_may_join_several_labels_in_its_own_way(tmp_path, joined, typed):
    first = [
        {"text": r["text"], "label": r["label"] if n % 5 else joined} for n, r in enumerate(ROWS)
    ]
    if "[" in joined:
        first = [
            r | {"label": r["label"] if "[" in r["label"] else f'["{r["label"]}"]'} for r in first
        ]
    cells = typed, '["sky"]', "food"
    further = [{"text": f"new text {n}", "label": cell} for n, cell in enumerate(cells)]
    task = read(tmp_path / "t.csv", first, more=(write(tmp_path / "next.csv", further),))
    assert (task.scheme.kind, task.scheme.labels) == ("multilabel", ("food", "sea", "sky"))
    assert [row.label for row in task.splits["train"][-3:]] == [("sea", "sky"), ("sky",), ("food",)]


def test_a_cell_that_suggest_has_escaped_is_read_as_it_was(tmp_path, caplog):
    first = [row | {"Customer": f"@{row['Customer']}"} for row in ROWS]
    further = [{"Customer": f"'@c{n}", "text": f"'-new {n}", "label": "sea"} for n in range(60)]
    more = (write(tmp_path / "next.csv", further),)
    task = read(tmp_path / "t.csv", first, more=more, group_column="Customer")
    assert sum(len(set(its["group"])) for its in task.facts.values()) == 60
    assert task.splits["train"][-1].text.startswith("-new") and "further rows are in" in caplog.text


def test_a_further_file_may_lack_a_header_as_the_first_does(tmp_path):
    for name, rows in {"t.csv": ROWS[:200], "next.csv": ROWS[200:]}.items():
        (tmp_path / name).write_text("".join(f"{row['text']},{row['label']}\n" for row in rows))
    options = TaskOptions(more=(str(tmp_path / "next.csv"),), text_column="0", label_column="1")
    assert sum(map(len, reading.read_task(str(tmp_path / "t.csv"), options).splits.values())) == 300
