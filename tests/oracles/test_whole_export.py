"""What `fit` kept, served from one ONNX file: every kind of task, and every mix of members."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import tlm_jax
from tests import support
from tests.oracles.test_onnx import served
from tests.pretending import no_joint_stage, pretend
from tlm_jax import TlmError
from tlm_jax.model import exporting
from tlm_jax.model.mixing import Mix
from tlm_jax.model.onnx import folder

TAGS = {"food": ["x"], "sea": ["x", "y"], "sky": ["z"]}
TASKS = {
    "classes": support.write_task,
    "tags": lambda to: support.write_task(to, lambda row: row | {"label": TAGS[row["label"]]}),
    "pairs": support.write_scored_pairs,
}
ODD = ["Crème", "ＳＨＩＰ", "東京", "ภาษาไทย", "🌊", "[SEP]", "[PAD]", "x" * 120, "\n", "?!"]
WORDS = st.sampled_from([*support.FILLER, *support.TOPICS["sea"], *support.TOPICS["sky"], *ODD])
TEXTS = st.builds(
    lambda words, times: "Tide " + " ".join(words * times),
    st.lists(WORDS, max_size=12),
    st.sampled_from([1, 1, 1, 9, 40, 1500]),
)


@pytest.fixture(scope="module", params=TASKS)
def fitted(request, tmp_path_factory):
    place = tmp_path_factory.mktemp(request.param)
    with pretend(step_seconds=20), no_joint_stage():
        results = tlm_jax.fit(TASKS[request.param](place / "task"), workdir=place / "run")
    return place, results


def first_output(outputs):
    return next(iter(outputs.values())).reshape(len(outputs["embedding"]), -1)


def test_every_member_gives_the_same_answers_in_any_batch(fitted, tmp_path):
    place, results = fitted
    names = results["candidates"].keys() - {"blend"}
    assert len(names) == 3
    mix = Mix({name: 0.3 + 0.2 * number for number, name in enumerate(sorted(names))}, 0.1)
    model = dataclasses.replace(tlm_jax.load(place / "run"), mix=mix)
    for name, content in folder.files_of(model, {}, int8=False).items():
        (tmp_path / name).write_bytes(content)

    @settings(max_examples=15)
    @given(st.lists(st.tuples(TEXTS, TEXTS) if model.paired else TEXTS, min_size=1, max_size=4))
    def check(texts):
        found = served(tmp_path, texts)
        np.testing.assert_allclose(first_output(found), model.all_readings(texts), atol=1e-4)
        np.testing.assert_allclose(found["embedding"], model.embed(texts), atol=1e-3)

    check()


def test_the_folder_has_the_score_that_fit_printed(fitted, tmp_path):
    place, results = fitted
    facts = tlm_jax.export_onnx(place / "run", tmp_path)
    assert facts["dev"] == pytest.approx(results["dev"], abs=0.01) and facts["difference"] < 1e-4
    out, _ = support.command("evaluate", "--run", tmp_path, "--task", place / "task", "--json")
    scores = json.loads(out)["scores"]
    assert scores[results["metric"]] == pytest.approx(results["test"], abs=0.01)
    assert tlm_jax.load(tmp_path).scores["test"] == results["test"]
    assert (tmp_path / "thresholds.json").exists() == ("tags" in place.name)

    rounded = tlm_jax.export_onnx(place / "run", tmp_path, int8=True, overwrite=True)
    assert rounded["bytes"] < facts["bytes"] and rounded["dev_float32"] == facts["dev"]
    assert tlm_jax.load(tmp_path).scores == {"metric": results["metric"], "dev": rounded["dev"]}
    alone = tlm_jax.export_onnx(place / "run", tmp_path, member="network", overwrite=True)
    assert alone["dev"] == pytest.approx(results["network"]["dev"], abs=0.01)
    assert tlm_jax.load(tmp_path).scores["test"] == results["network"]["test"]


def test_a_cross_validated_model_is_scored_on_test(task, tmp_path):
    with pretend(folds=True):
        results = tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")
    facts = tlm_jax.export_onnx(tmp_path / "run", tmp_path / "out", int8=True)
    assert "dev" not in facts and facts["test_float32"] == pytest.approx(results["test"])
    assert "on test is" in exporting.onnx_summary(facts)


@pytest.fixture(scope="module")
def linear(task, tmp_path_factory):
    place = tmp_path_factory.mktemp("linear")
    with pretend():
        tlm_jax.fit(task, minutes=0.2, workdir=place / "run")
    tlm_jax.export_onnx(place / "run", place / "onnx")
    return place


def test_a_linear_model_alone_has_an_embedding_of_no_width(linear):
    texts = ["Ship, wave and tide.", "", "cheese " * 20_000]
    found = served(linear / "onnx", texts)
    assert found["embedding"].shape == (3, 0)
    wanted = tlm_jax.load(linear / "run").all_readings(texts)
    np.testing.assert_allclose(found["probabilities"], wanted, atol=1e-5)
    with pytest.raises(TlmError, match="has no network"):
        tlm_jax.load(linear / "onnx").embed(["a"])


def test_more_padding_than_the_longest_text_needs_changes_nothing(fitted, tmp_path):
    tlm_jax.export_onnx(fitted[0] / "run", tmp_path)
    texts = [("ship and tide", "the moon")] if "pairs" in fitted[0].name else ["ship and tide"]
    (row,) = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode_batch(texts)
    row.pad(700)
    inputs = {"input_ids": [row.ids], "attention_mask": [row.attention_mask]}
    found, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(found.ravel(), first_output(served(tmp_path, texts))[0], atol=1e-5)


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.check_output(command, cwd=support.ROOT, text=True)


def test_a_folder_predicts_with_only_what_serving_installs(linear, tmp_path):
    script = """
import sys
absent = "jax flax optax orbax sklearn scipy numba onnx torch pandas tensorboardX huggingface_hub"
sys.modules.update(dict.fromkeys(absent.split()))
import tlm_jax.model.serving.api
from tlm_jax.cli import launcher
print(tlm_jax.load(sys.argv[1]).predict(["Ship and tide."])[0]["label"])
sys.argv = ["tlm", "predict", "--run", sys.argv[1], "--input", sys.argv[2]]
launcher.main()
"""
    (texts := tmp_path / "texts.csv").write_text("id,text\n1,Bread and soup.\n")
    label, row = python(script, linear / "onnx", texts).splitlines()
    assert (label, json.loads(row)["label"]) == ("sea", "food")


@pytest.mark.parametrize("name", ["run", "onnx"])
def test_the_part_of_a_text_past_the_limit_takes_no_memory(linear, name):
    script = """
import resource, sys, tlm_jax
model = tlm_jax.load(sys.argv[1])
for times in (10_000, 500_000):
    model.predict(["ship tide " * times])
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
"""
    short, long = map(float, python(script, linear / name).split())
    assert long - short < 40  # megabytes, for a few copies of the text's own 5


def test_a_damaged_folder_is_refused(linear, tmp_path):
    tlm_jax.export_onnx(linear / "run", tmp_path)
    support.flip(tmp_path / "model.onnx")
    with pytest.raises(TlmError, match=r"model\.onnx"):
        tlm_jax.load(tmp_path)
