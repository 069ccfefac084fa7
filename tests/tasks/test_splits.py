import collections
import random

from hypothesis import given
from hypothesis import strategies as st

from tests.task_files import as_csv, as_jsonl, read
from tlm_jax.tasks import checks, splits


@given(st.lists(st.integers(1, 25), min_size=1, max_size=6), st.integers(0, 9), st.booleans())
def test_a_class_with_enough_texts_is_in_every_part_and_nothing_else_moves(sizes, seed, has_test):
    names = ["dev"] if has_test else ["dev", "test"]
    rows = [(f"{label} {i}", label) for label, size in enumerate(sizes) for i in range(size)]
    rows += rows[::3]
    random.Random(seed).shuffle(rows)
    texts, labels = zip(*rows, strict=True)
    cut = splits.cut(texts, labels, names, seed)
    plain = splits.cut(texts, labels, names, seed, classes=())
    assert len(set(zip(texts, cut, strict=True))) == sum(sizes)
    assert splits.cut(texts[::-1], labels[::-1], names, seed) == cut[::-1]
    for label, size in enumerate(sizes):
        now, before = (
            [s for s, x in zip(c, labels, strict=True) if x == label] for c in (cut, plain)
        )
        if size > len(names):
            assert set(now) == {"train", *names}
        if size <= len(names) or set(before) == set(now):
            assert now == before


def test_a_rare_label_that_never_comes_alone_is_in_every_split(tmp_path):
    cells = [["a"], ["b"]] * 40 + [["a", "c"], ["c", "d"], ["b", "c", "d"], ["d", "e"]]
    for seed in range(5):
        task = read(as_jsonl(tmp_path, cells), split_seed=seed)
        for part in task.splits.values():
            assert {name for example in part for name in example.label} >= set("abcd")
        assert "e" in task.scheme.labels


def test_the_first_releases_cut_is_kept_on_request(tmp_path, caplog):
    path = as_csv(tmp_path, ["usual"] * 115 + ["rare"] * 5)

    def rare_rows(task):
        rare = (name for name, part in task.splits.items() for e in part if e.label == "rare")
        return collections.Counter(rare)

    assert rare_rows(read(path)) == {"train": 3, "dev": 1, "test": 1}
    released = read(path, reader_version=1)
    assert released.fingerprint == "557a4d4188b2f5fe"  # as that release's own code gives it
    checks.describe(released)
    assert "test has no example of these classes of train: rare." in caplog.text
