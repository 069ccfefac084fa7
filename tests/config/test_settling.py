"""Which keys a user has given, and what a folder may settle for the rest."""

import copy
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_collections import ConfigDict

import tlm_jax
from tests import support
from tlm_jax import TlmError
from tlm_jax.config import checking, settling, tracking
from tlm_jax.config.loading import load_settings
from tlm_jax.study.sweep_folders import SweepDefaults


def test_a_key_is_given_by_any_assignment_even_of_its_default():
    config = tlm_jax.load_config("demo", {"seed": 0})
    config.joint.steps = config.joint.steps
    config.model.update(layers=2)
    config["rows"]["packed"] = True
    config.checkpoint = {"every": 5}
    wanted = {"seed", "joint.steps", "model.layers", "rows.packed", "checkpoint.every"}
    for same in (config, copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        settings = tracking.as_settings(same)
        assert (settings.given.keys(), settings.recipe) == (wanted, "demo")


def test_a_plain_config_gives_every_key_and_equals_its_source():
    config = tlm_jax.load_config("cpu")
    plain = ConfigDict(config.to_dict(), type_safe=False).lock()
    assert (
        tracking.as_settings(plain).given.keys() == set(checking.KEYS) and plain == config == plain
    )


def test_a_users_file_gives_what_it_sets_and_a_shipped_one_nothing(tmp_path):
    (path := tmp_path / "cpu.py").write_text(
        "import tlm_jax\ndef get_config():\n c = tlm_jax.load_config('gpu')\n c.seed = 1\n return c"
    )
    settings = load_settings(path, {"joint.steps": 5})
    assert (settings.given, settings.recipe) == ({"seed": 1, "joint.steps": 5}, "gpu")
    assert not load_settings("paper:ag,large").given


@pytest.mark.parametrize(("recipe", "steps"), [("cpu", 9), ("", 9), ("demo", None)])
def test_a_folder_settles_the_open_keys_unless_another_recipe_made_it(caplog, recipe, steps):
    stored = {"seed": 2, "joint.steps": 9}
    settings = settling.continued(load_settings("cpu", {"seed": 1}), stored, "RUN", recipe)
    today = load_settings("cpu").joint.steps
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
    assert tracking.as_settings(config).given.keys() == {"mesh.data", "mesh.fsdp", "mesh.tensor"}


def test_a_users_file_among_the_shipped_ones_is_still_theirs(tmp_path, monkeypatch):
    monkeypatch.setattr("tlm_jax.config.loading.configs_dir", lambda: tmp_path)
    (tmp_path / "mine.py").write_text(
        "import tlm_jax\ndef get_config():\n c = tlm_jax.default_config()\n c.seed = 1\n return c"
    )
    assert load_settings("mine").given.keys() == {"seed"}


def test_keys_are_held_against_each_other_only_once_the_folder_has_had_its_say(caplog):
    asked = load_settings("base", {"joint.accumulation": 3})
    stored = {"joint.batch_size": 48, "finetune.seed": 7}
    settings = settling.continued(asked, stored, "RUN", "base")
    assert settling.settled(settings, stored).joint.batch_size == 48
    assert "joint.batch_size=48, finetune.seed=7" in caplog.text
    with pytest.raises(TlmError, match=r"joint.batch_size \(64\) must be a multiple"):
        settling.settled(asked, stored)  # what a folder has stored does not yield


@pytest.mark.parametrize("settings", [{}, {"max_words": "many", "text_column": "", "encoding": ""}])
def test_damaged_settings_are_blamed_on_their_folder(corpus, index, tmp_path, settings):
    manifest = json.loads((index / "manifest.json").read_text()) | {"settings": settings}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(TlmError, match=f"{tmp_path}.* damaged"):
        tlm_jax.build_index(corpus, tmp_path)


@pytest.mark.parametrize(
    ("recipe", "flags", "yielded"),
    [
        ("cpu", {"model.arch": "bert"}, {"model.local_layers": 0}),
        ("cpu", {"model.layers": 1}, {"model.local_layers": 0}),
        ("quick", {"model.local_layers": 2}, {"model.layers": 3}),
        ("cpu", {"model.width": 20}, {"model.heads": 2}),  # two heads of 10, but not four of 5
        ("quick", {"model.heads": 3}, {"model.width": 132}),
        ("cpu", {"joint.accumulation": 32}, {"joint.batch_size": 64}),
        ("gpu", {"joint.batch_size": 6}, {"joint.accumulation": 2}),
        ("paper:ag,small", {"device.attention": "splash"}, {"model.attention_dropout": 0.0}),
    ],
)
def test_only_what_a_flag_rules_out_yields_to_it(tmp_path, caplog, recipe, flags, yielded):
    before = checking.values_of(load_settings(recipe))
    settings = support.settings(recipe, flags)
    assert checking.values_of(settings) == before | flags | yielded
    ((key, value),) = yielded.items()
    assert f"So {key} is {value}." in caplog.text
    assert SweepDefaults(str(tmp_path)).settle(load_settings(recipe, flags)) == settings
    assert "keeps the settings" not in caplog.text
    with pytest.raises(TlmError, match=key):  # two given values do not yield to each other
        support.settings(recipe, flags | {key: before[key]})


@given(
    st.sampled_from(["quick", "base", "gpu"]),
    st.dictionaries(
        st.sampled_from(
            [
                *("model.width", "model.heads", "model.layers", "model.local_layers"),
                *("joint.batch_size", "joint.accumulation"),
            ]
        ),
        st.integers(2, 40),
    ),
)
def test_settled_settings_keep_every_given_value_and_hold_together(recipe, flags):
    try:
        settings = support.settings(recipe, flags)
    except TlmError as error:
        assert any(key in str(error) for key in flags)
        return
    assert checking.values_of(settings).items() >= flags.items()
    assert settings.model.width % (2 * settings.model.heads) == 0
    assert settings.model.local_layers < settings.model.layers
    assert settings.joint.batch_size % settings.joint.accumulation == 0


def test_the_rules_of_reading_are_no_key():
    for name in ("task.rules", "task.reader_version"):
        with pytest.raises(TlmError, match="no config key"):
            tlm_jax.load_config("quick", {name: 1})


def test_a_sweep_with_vectors_takes_records_that_have_none(records, tmp_path):
    asked = load_settings("cpu", {"records": records})
    assert SweepDefaults(str(tmp_path)).settle(asked).vectors.size == 0


def test_a_recipe_with_vectors_trains_on_records_that_have_none(records, tmp_path, caplog):
    keys = {"records": records, "finetune.steps": 0, "joint.steps": 3}
    assert support.train(tmp_path, keys, name="cpu", overwrite=True)["stages"]["joint"]["steps"]
    assert "vectors.size=0" in caplog.text
