import itertools
import types
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tlm_jax.config import checking
from tlm_jax.fitting import corpora, linear_fitting, plan, sizes
from tlm_jax.fitting.machine import Machine
from tlm_jax.kinds.classification import Classification
from tlm_jax.scoring.split import Split
from tlm_jax.tasks.reading import Example, Task

SCHEME = Classification(("a", "b"))


def splits_of(rows, text="one two three"):
    def split(count):
        return Split(SCHEME, [text] * count, [[n % 2] for n in range(count)])

    return {"train": split(rows), "dev": split(1 + rows // 8)}


@given(
    st.sampled_from([50, 3000, 40_000]),
    st.sampled_from([3, 40, 900]),
    st.sampled_from([0, 10**4, 3 * 10**8, 160 * 10**9]),
    st.floats(1, 600),
    st.floats(0.3, 5),
)
def test_any_job_gets_a_config_that_holds_together(rows, tokens, corpus_bytes, minutes, slowness):
    machine = Machine(slowness, slowness, 6e10 / slowness)
    splits = splits_of(rows, "word" * tokens)
    if sizes.seconds_to_train(splits, machine, 60 * minutes) <= 0:
        return
    data, most_bytes = sizes.of_data(splits, corpus_bytes, machine, 60 * minutes)
    lengths = {n: types.SimpleNamespace(lengths=np.full(len(s), tokens)) for n, s in splits.items()}
    task = types.SimpleNamespace(scheme=SCHEME, splits=lengths)
    training, share = sizes.of_training(task, "joint.steps" in data, machine, 45 * minutes)
    settings = plan.Plan({}, data=plan.with_recipe(data), training=training).settings({})
    checking.consistent(settings)
    assert most_bytes < 3e6 * 60 * minutes / slowness  # a fifth of the time, at 15 MB a second
    assert settings.rows.windows
    assert (share == 1) == (settings.joint.steps == 0)
    assert corpus_bytes or not settings.uses_external


def test_a_task_too_large_to_learn_in_the_time_gets_most_tokens_and_no_adversary():
    def values(rows):
        counts = {"train": rows, "dev": 500}
        splits = {n: types.SimpleNamespace(lengths=np.full(c, 256)) for n, c in counts.items()}
        task = types.SimpleNamespace(scheme=SCHEME, splits=splits)
        return sizes.of_training(task, True, Machine(1, 1, 6e10), 500).values

    small, large = values(200), values(20_000)
    assert "finetune.adversarial" not in small and small["joint.rho1"] > 4
    assert large["finetune.adversarial"] == 0 and large["joint.rho1"] == 1


@pytest.mark.parametrize(
    ("seconds", "wanted"),
    [(5000, (20_000, True, 4)), (400, (20_000, True, 1)), (100, (20_000, False, 1)), (20, None)],
)
def test_the_linear_model_gives_up_tuning_then_characters_then_rows(seconds, wanted):
    now = [0.0]

    def fit(splits, metric, size):
        now[0] += size.rows * len(size.costs) * (5e-3 if size.by_characters else 1e-3)

    with (
        mock.patch.object(linear_fitting, "fit", fit),
        mock.patch.object(linear_fitting, "time", types.SimpleNamespace(monotonic=lambda: now[0])),
    ):
        _, size = linear_fitting.fit_in_time(
            splits_of(20_000), "accuracy", lambda: seconds - now[0]
        )
    assert now[0] < seconds
    if wanted:
        assert (size.rows, size.by_characters, len(size.costs)) == wanted
    else:
        assert 600 <= size.rows < 20_000


def test_text_with_no_spaces_keeps_its_runs_of_characters_however_much_there_is():
    with (
        mock.patch("tlm_jax.linear.features.MAX_CHARACTERS", 2000),
        mock.patch.object(linear_fitting, "fit"),
    ):
        _, size = linear_fitting.fit_in_time(splits_of(500, "東京" * 10), "accuracy", lambda: 1e9)
    assert size.by_characters and size.rows <= 101


def test_a_corpus_or_an_index_that_is_too_large_is_sampled(corpus, index, tmp_path):
    task = Task(
        "t", SCHEME, {"train": [Example("mine", None, "a")], "dev": [Example("no", None, "a")]}, {}
    )
    whole = [[row["text"] for row in support.read_jsonl(f)] for f in sorted(corpus.iterdir())]
    for source, key in ((corpus, "corpus.path"), (index, "index")):
        found = corpora.find([str(source)])
        assert str(source) in corpora.config_values(found, 10**6, task, str(tmp_path))[key]
        (path,) = corpora.config_values(found, 6000, task, str(tmp_path / key))["corpus.path"]
        texts = [row["text"] for row in support.read_jsonl(path)]
        assert 5000 < sum(map(len, texts)) < 7000 and set(texts) <= set(itertools.chain(*whole))
        assert key == "index" or all(part[0] in texts for part in whole)


def test_a_small_corpus_is_joined_by_the_training_texts_alone(corpus, tmp_path):
    parts = {"train": [Example("mine " * 5000, None, "a")], "dev": [Example("held", None, "a")]}
    values = corpora.config_values(
        corpora.find([str(corpus)]), 10**6, Task("t", SCHEME, parts, {}), str(tmp_path)
    )
    texts = [row["text"] for row in support.read_jsonl(values["corpus.path"][0])]
    assert len(texts) == 601 and texts[0].startswith("mine") and "held" not in texts
