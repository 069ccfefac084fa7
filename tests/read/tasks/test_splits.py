import collections
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import prose, support
from tests.task_files import as_csv, as_jsonl, read
from tlm_jax.config.schema import TaskOptions
from tlm_jax.errors import TlmError
from tlm_jax.read.tasks import checks, reading


@pytest.fixture(scope="module")
def cut(tmp_path_factory):
    """Gives the split of each text."""
    path = tmp_path_factory.mktemp("cut") / "rows.jsonl"

    def splits(rows, earlier=None, **options):
        support.write_jsonl(path, rows)
        task = reading.read_task(str(path), TaskOptions(**options), earlier=earlier)
        return {e.text: name for name, part in task.splits.items() for e in part}

    return splits


def in_test(splits):
    return {text for text, name in splits.items() if name == "test"}


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(100, 400), st.integers(1, 500), st.integers(2, 12))
def test_a_file_that_has_grown_and_been_sorted_keeps_its_test_rows(cut, seed, size, more, classes):
    rng = random.Random(seed)
    rows = prose.rows(rng, size + more, "abcdefghijkl"[:classes])
    replies = [row | {"text": f"Re: {row['text']} - Jo"} for row in rows[:50]]
    before = cut(rows[:size])
    after = cut(sorted(rows + replies, key=lambda row: row["label"]))
    assert in_test(before) <= in_test(after)
    assert all(after[a["text"]] == after[b["text"]] for a, b in zip(rows, replies, strict=False))


def test_letters_that_gain_copies_with_other_numbers_keep_their_splits(cut):
    rng = random.Random(0)
    letters = [prose.sentence(rng, 25) for _ in range(200)] * 4
    rows = [
        {"text": f"Order {rng.randrange(9**7)}: {x}", "label": rng.choice("ab")} for x in letters
    ]
    assert cut(rows[:200]).items() <= cut(rows).items()


def test_dev_and_test_get_a_tenth_each_and_the_seed_changes_which(cut):
    rows = prose.rows(random.Random(0), 4000)
    first = cut(rows)
    assert collections.Counter(first.values()) == pytest.approx(
        {"train": 3200, "dev": 400, "test": 400}, rel=0.12
    )
    assert len(in_test(first) & in_test(cut(rows, split_seed=1))) < 70
    relabelled = [row | {"label": len(row["text"]) + n % 3} for n, row in enumerate(rows)]
    assert cut(relabelled) == first


@given(st.lists(st.integers(1, 6), min_size=1, max_size=8), st.integers(0, 10**6))
def test_a_tiny_file_gets_every_split_and_train_every_class(cut, sizes, seed):
    rng = random.Random(seed)
    labels = [f"c{label}" for label, size in enumerate([3, *sizes]) for _ in range(size)]
    rows = [{"text": prose.sentence(rng), "label": label} for label in labels]
    found = cut(rows)
    assert set(found.values()) == {"train", "dev", "test"}
    assert {row["label"] for row in rows if found[row["text"]] == "train"} == set(labels)
    assert cut(rows[::-1]) == found


def test_a_rare_label_that_never_comes_alone_reaches_train(tmp_path):
    cells = [["a"], ["b"]] * 40 + [["a", "c"], ["b", "d"], ["d", "e"]]
    for seed in range(12):
        assert read(as_jsonl(tmp_path, cells), split_seed=seed).scheme.labels == tuple("abcde")


def test_a_text_that_fills_much_of_a_file_is_never_held_out(cut):
    rows = prose.rows(random.Random(0), 100) + [{"text": "Out of office", "label": "a"}] * 30
    assert {cut(rows, split_seed=seed)["Out of office"] for seed in range(25)} == {"train"}


def test_the_rows_of_an_earlier_run_keep_their_splits_and_take_their_copies_along(cut, tmp_path):
    rows = prose.rows(random.Random(0), 600)
    old = read(support.write_jsonl(tmp_path / "old.jsonl", rows[:300]), rules=2)
    earlier = {name: old.known(name) for name in old.splits}
    replies = [row | {"text": f"{row['text']} (ticket 7)"} for row in rows[:300]]
    found = cut(rows + replies, earlier)
    for name, part in old.splits.items():
        assert {found[text] for e in part for text in (e.text, f"{e.text} (ticket 7)")} == {name}
    assert {found[row["text"]] for row in rows[300:]} == {"train", "dev", "test"}
    with pytest.raises(TlmError, match="trained on so many of these texts"):
        cut([{"text": e.text, "label": e.label} for e in old.splits["train"]], earlier)


def test_the_cuts_of_stored_folders_are_found_again(tmp_path, caplog):
    path = as_csv(tmp_path, ["usual"] * 115 + ["rare"] * 5)
    task = read(path, rules=2)
    rare = (name for name, part in task.splits.items() for e in part if e.label == "rare")
    assert collections.Counter(rare) == {"train": 3, "dev": 1, "test": 1}
    released = read(path, rules=1)
    assert released.fingerprint == "557a4d4188b2f5fe"  # as that release's own code gives it
    checks.describe(released)
    assert "test has no example of these classes of train: rare." in caplog.text
