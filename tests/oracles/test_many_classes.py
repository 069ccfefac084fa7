"""A blend of a dozen classes beside its exports: its confidence, its reasons and `compare`."""

import json
import random

import numpy as np
import pytest
from fastapi.testclient import TestClient

import tlm_jax
from tests import support
from tlm_jax.model.serving import api
from tlm_jax.model.serving.limits import Limits


def rows(count, seed):
    draw = random.Random(seed)
    for number in range(count):
        own = support.RARE[4 * (number % 12) :][:4]
        words = draw.choices(own, k=2) + draw.sample(support.FILLER, 4)
        yield {"text": " ".join(draw.sample(words, 6)), "label": f"c{number % 12}"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for seed, (split, count) in enumerate({"train": 360, "dev": 120, "test": 60}.items()):
        support.write_jsonl(folder / f"task/{split}.jsonl", rows(count, seed))
    keys = {"task.path": folder / "task", "selection.method": "none", "blend": True}
    assert support.train(folder / "run", keys | {"finetune.steps": 80})["choice"] == "blend"
    tlm_jax.export_onnx(folder / "run", folder / "onnx")
    tlm_jax.export_hf(folder / "run", folder / "hf", member="network")
    return folder


def test_the_export_turns_away_the_same_strange_texts(folder):
    usual = [row["text"] for row in rows(60, 7)]
    strange = [" ".join(support.RARE[n : n + 3]) for n in range(60, 90)]
    found = []
    for model in (tlm_jax.load(folder / "run"), tlm_jax.load(folder / "onnx")):
        readings = model.all_readings(usual + strange)
        sure = model.confidences(usual + strange, readings)
        is_lowered = sure < readings.max(1)
        assert is_lowered[:60].mean() < 0.5 < is_lowered[60:].mean()
        answers = model.predict(usual + strange, min_confidence=0.5)
        assert [row["label"] is None for row in answers] == (sure < 0.5).tolist()
        found.append(sure)
    np.testing.assert_allclose(*found, atol=1e-3)


def test_the_server_explains_an_export_as_the_run_explains_itself(folder):
    text = f"the old {support.RARE[0]} was near"
    (wanted,) = tlm_jax.load(folder / "run").predict([text], explain=1)[0]["explanation"]
    with TestClient(api.make_app(tlm_jax.load(folder / "onnx"), Limits())) as client:
        (row,) = client.post("/predict", json={"text": text, "explain": 1}).json()["predictions"]
        assert client.post("/predict", json={"text": text, "explain": 0}).status_code == 422
    assert wanted["text"] == support.RARE[0]
    assert row["explanation"] == [wanted | {"weight": pytest.approx(wanted["weight"], abs=0.01)}]


def test_compare_takes_a_run_an_onnx_folder_and_a_hugging_face_one(folder):
    models = [str(folder / name) for name in ("run", "onnx", "hf")]
    report = json.loads(support.command("compare", *models, "--task", folder / "task", "--json")[0])
    results = json.loads((folder / "run/results.json").read_text())
    wanted = [results["test"], results["test"], results["network"]["test"]]
    assert [its["score"] for its in report["models"]] == pytest.approx(wanted)
    assert report["best"] in models and report["models"][1]["may_be_chance"]
