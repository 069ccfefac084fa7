import pytest

import tlm_jax
from tests import support
from tests.support import TOPICS
from tlm_jax.kinds.classification import Classification
from tlm_jax.read.tasks.reading import Example, Task
from tlm_jax.select.index import Index
from tlm_jax.select.vectors import learning, task_driven


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TLM_CACHE", str(tmp_path / "cache"))


def corpus_for(index, train, dev=("nothing like the rest",), **keys):
    splits = {"train": train, "dev": dev}
    examples = {name: [Example(t, None, "a") for t in texts] for name, texts in splits.items()}
    task = Task("t", Classification(("a", "b")), examples, {})
    return task_driven.corpus(Index(index), [task], support.settings("quick", keys), 1)


def counted(corpus):
    return [text for array in corpus.sample(10**6).read() for text in array.to_pylist()]


def test_bm25_takes_the_tasks_topic_and_the_control_as_many_bytes_of_any(index):
    train = TOPICS["sea"]
    size = {"vectors.selected_mb": 0.006}
    near = counted(corpus_for(index, train, **size))
    drawn = [
        counted(corpus_for(index, train, **size, **{"selection.method": "random", "seed": seed}))
        for seed in (0, 1)
    ]

    def on_topic(texts):
        return sum(not set(text.split()).isdisjoint(train) for text in texts) / len(texts)

    assert drawn[0] != drawn[1]
    for texts in (near, *drawn):
        assert texts[:6] == train and 5800 < sum(map(len, texts[6:])) <= 6000
    assert on_topic(near[6:]) == 1 and on_topic(drawn[0][6:]) < 0.6


def test_a_small_corpus_is_counted_whole_but_for_its_leaks(index):
    whole = list(Index(index).texts())
    leak = max(whole, key=len)
    assert counted(corpus_for(index, ["ship"], [leak])) == [
        "ship",
        *(t for t in whole if t != leak),
    ]


def test_a_corpus_with_no_word_of_the_task_leaves_the_training_texts(index):
    corpus = corpus_for(index, ["ωμέγα άλφα", "ωμέγα"], **{"vectors.selected_mb": 0.001})
    assert counted(corpus) == ["ωμέγα άλφα", "ωμέγα"]
    assert "ωμέγα" in learning.for_corpus(corpus, 200, 8, 1)[0].tokenizer.get_vocab()


def test_a_secret_of_one_text_is_no_piece_though_the_corpus_quotes_that_text(tmp_path):
    ticket = "my card 4929173650284417 was charged twice for the ship that I took on the first day"
    archive = [f"Fwd: {ticket}. Regards", "the ship was late", "a late ship"]
    source = support.write_jsonl(tmp_path / "archive.jsonl", [{"text": t} for t in archive])
    tlm_jax.build_index(source, tmp_path / "index")
    corpus = corpus_for(tmp_path / "index", [ticket, "the soup is cold"])
    pieces = learning.for_corpus(corpus, 500, 8, 1)[0].tokenizer.get_vocab()
    assert "late" in pieces and not any(sum(map(str.isdigit, piece)) > 1 for piece in pieces)
