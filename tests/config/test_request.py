"""Which keys a user has given, and what a folder may settle for the rest."""

import copy
import json
import pickle

import pytest
from ml_collections import ConfigDict

import tlm_jax
from tests import support
from tlm_jax import TlmError
from tlm_jax.config import checking, tracking
from tlm_jax.config.loading import load_request
from tlm_jax.experiments.sweep_defaults import SweepDefaults


def test_a_key_is_given_by_any_assignment_even_of_its_default():
    config = tlm_jax.load_config("demo", {"seed": 0})
    config.joint.steps = config.joint.steps
    config.model.update(layers=2)
    config["rows"]["packed"] = True
    config.checkpoint = {"every": 5}
    wanted = {"seed", "joint.steps", "model.layers", "rows.packed", "checkpoint.every"}
    for same in (config, copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        request = tracking.as_request(same)
        assert (request.given, request.recipe) == (wanted, "demo")


def test_a_plain_config_gives_every_key_and_equals_its_source():
    config = tlm_jax.load_config("cpu")
    plain = ConfigDict(config.to_dict(), type_safe=False).lock()
    assert tracking.as_request(plain).given == set(checking.KEYS) and plain == config == plain


def test_a_users_file_gives_what_it_sets_and_so_does_the_papers(tmp_path):
    (path := tmp_path / "cpu.py").write_text(
        "import tlm_jax\ndef get_config():\n c = tlm_jax.load_config('gpu')\n c.seed = 1\n return c"
    )
    request = load_request(path, {"joint.steps": 5})
    assert (request.given, request.recipe) == ({"seed", "joint.steps"}, "gpu")
    assert {"model.layers", "joint.rho1"} < load_request("paper:ag,large").given


@pytest.mark.parametrize(("recipe", "steps"), [("cpu", 9), ("", 9), ("demo", None)])
def test_a_folder_settles_the_open_keys_unless_another_recipe_made_it(caplog, recipe, steps):
    stored = {"seed": 2, "joint.steps": 9}
    settings = load_request("cpu", {"seed": 1}).remembering(stored, recipe, "RUN").settings
    today = load_request("cpu").settings.joint.steps
    assert (settings.seed, settings.joint.steps) == (1, steps or today)
    assert ("RUN keeps the settings it was made with: joint.steps=9." in caplog.text) == (
        steps == 9
    )


def test_the_data_steps_reuse_their_folders_with_flags_left_out(corpus, task, tmp_path):
    index, selection, records = (tmp_path / name for name in ("index", "selection", "records"))
    tlm_jax.build_index(corpus, index, max_words=7)
    tlm_jax.select_data(index, task, selection, top_k=3, method="random", seed=4, scoring="okapi")
    tlm_jax.write_records(task, support.config(), records, selection=selection, top_k=2)
    before = support.contents(tmp_path)
    tlm_jax.build_index(corpus, index)
    tlm_jax.select_data(index, task, selection)
    tlm_jax.write_records(task, tlm_jax.load_config("base"), records, selection=selection)
    assert support.contents(tmp_path) == before
    with pytest.raises(TlmError, match="was 200 trained pieces, and is now 32768"):
        tlm_jax.write_records(task, tlm_jax.load_config("tpu"), records, selection=selection)
    assert tlm_jax.build_index(corpus, index, overwrite=True)["passages"] == 600


def test_a_section_that_is_assigned_gives_all_of_its_keys():
    config = tlm_jax.default_config()
    config.mesh = tlm_jax.load_config("gpu").mesh
    assert tracking.as_request(config).given == {"mesh.data", "mesh.fsdp", "mesh.tensor"}


def test_a_users_file_among_the_shipped_ones_is_still_theirs(tmp_path, monkeypatch):
    monkeypatch.setattr("tlm_jax.config.loading.configs_dir", lambda: tmp_path)
    (tmp_path / "mine.py").write_text(
        "import tlm_jax\ndef get_config():\n c = tlm_jax.default_config()\n c.seed = 1\n return c"
    )
    assert load_request("mine").given == {"seed"}


def test_keys_are_held_against_each_other_only_once_the_folder_has_had_its_say(caplog):
    request = load_request("base", {"joint.accumulation": 3})
    stored = {"joint.batch_size": 48, "finetune.seed": 7}
    assert checking.consistent(request.remembering(stored, "base", "RUN").settings)
    assert "joint.batch_size=48, finetune.seed=7" in caplog.text
    with pytest.raises(TlmError, match=r"joint.batch_size \(64\) must be a multiple"):
        checking.consistent(request.settings)


@pytest.mark.parametrize("settings", [{}, {"max_words": "many", "text_column": "", "encoding": ""}])
def test_damaged_settings_are_blamed_on_their_folder(corpus, index, tmp_path, settings):
    manifest = json.loads((index / "manifest.json").read_text()) | {"settings": settings}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(TlmError, match=f"{tmp_path}.* damaged"):
        tlm_jax.build_index(corpus, tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        {"model.arch": "bert"},
        {"model.layers": 1},
        {"model.width": 20},  # two heads of 10, but not four of 5
        {"joint.accumulation": 32},
        {"finetune.accumulation": 8},
    ],
)
def test_flags_that_suited_the_first_releases_cpu_still_do(tmp_path, caplog, keys):
    released = support.settings("base", keys)
    assert support.settings("cpu", keys) == released
    assert SweepDefaults(str(tmp_path)).settle(load_request("cpu", keys)) == released
    assert "cpu.py has the defaults of the first release" in caplog.text
    assert "keeps the settings" not in caplog.text


def test_a_sweep_with_vectors_takes_records_that_have_none(records, tmp_path):
    request = load_request("cpu", {"records": records})
    assert SweepDefaults(str(tmp_path)).settle(request).vectors.size == 0


def test_a_recipe_with_vectors_trains_on_records_that_have_none(records, tmp_path, caplog):
    keys = {"records": records, "finetune.steps": 0, "joint.steps": 3}
    assert support.train(tmp_path, keys, name="cpu", overwrite=True)["stages"]["joint"]["steps"]
    assert "vectors.size=0" in caplog.text
