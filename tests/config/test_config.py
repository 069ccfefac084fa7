import statistics

import jax
import pytest

import tlm_jax
from tests import support
from tests.support import ROOT, mesh_for, settings
from tlm_jax import TlmError
from tlm_jax.config import checking, loading
from tlm_jax.config.schema import Settings
from tlm_jax.jobs import starting
from tlm_jax.network.runtime import mesh
from tlm_jax.study import plan_text, planning

TASKS = ["ag", "hyp", "amazon", "imdb", "citation_intent", "sciie", "chemprot", "rct-20k"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"joint.step": 1}, "no config key joint.step. Did you mean joint.steps"),
        ({"joint.steps": "-1"}, "joint.steps must be at least 0"),
        ({"joint.steps": 1.5}, "joint.steps must be a whole number"),
        ({"joint.rho2": "nan"}, "joint.rho2 must be a finite number"),
        ({"model.dropout": 1}, "model.dropout must be below 1"),
        ({"model.arch": "gpt"}, "model.arch must be one of bert, modern"),
        ({"task.metric": "f2"}, "task.metric must be one of"),
        ({"joint.external_only": "maybe"}, "joint.external_only must be true or false"),
        (
            {"model.heads": 3, "model.width": 128},
            r"model.width \(128\) must be a multiple of model.heads",
        ),
        ({"model.arch": "bert", "model.local_layers": 1}, "needs model.arch=modern"),
        ({"joint.muon_steps": 4}, "joint.muon_steps must be one of 3, 5"),
        ({"mesh.tensor": 0}, "mesh.tensor must be 1 or more"),
        ({"joint.external_only": True, "selection.method": "none"}, "needs selected text"),
    ],
)
def test_a_wrong_key_or_value_fails_by_name(overrides, message):
    with pytest.raises(TlmError, match=message):
        tlm_jax.load_config("base", overrides)


def test_a_misspelt_key_in_a_config_file_gets_a_short_message(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import tlm_jax\ndef get_config():\n c = tlm_jax.default_config()\n c.joint.step = 1\n"
    )
    with pytest.raises(
        TlmError, match=r'line 4.*"step" does not exist.*Did you mean "steps"'
    ) as caught:
        tlm_jax.load_config(path)
    assert len(str(caught.value)) < 250 + len(str(path))


def test_a_config_with_no_function_or_a_needless_argument_says_so(tmp_path):
    (tmp_path / "mine.py").write_text("config = {}")
    for name, message in (
        (tmp_path / "mine.py", "must define get_config"),
        ("quick:x", "takes no"),
    ):
        with pytest.raises(TlmError, match=message):
            tlm_jax.load_config(name)


def test_flags_in_both_forms_and_repeated_paths():
    overrides, others = loading.split_overrides(
        ["--config.seed", "3", "--overwrite", "--config.rows.packed=False", "--config.device.remat",
         "--config.task.path=a,b", "--config.task.path=c", "--config.joint.steps=1e3"]
    )  # fmt: skip
    found = settings("configs/cpu.py", overrides)
    assert (found.seed, found.rows.packed, found.device.remat, found.joint.steps) == (
        3,
        False,
        True,
        1000,
    )
    assert (found.task.path, others) == (("a", "b", "c"), ["--overwrite"])


def joint_tokens(options):
    joint = support.planned_stages(options, mesh_for(options, jax.devices()[:1]))[0]
    return sum(map(joint.tokens, joint.sources))


@pytest.mark.parametrize(
    ("scale", "published"), [("small", 2.74e18), ("medium", 8.30e18), ("large", 7.59e19)]
)
def test_the_paper_configs_give_the_papers_mean_flops(scale, published):
    plans = [joint_tokens(settings(f"paper:{task},{scale}")) for task in TASKS]
    parameters = 355e6 if scale == "large" else 109e6  # as the paper counts them
    assert 6 * parameters * statistics.mean(plans) == pytest.approx(published, rel=0.004)


def test_plan_counts_the_true_parameters():
    facts = planning.plan(settings("paper:sciie,small"), None, 0.5, 7)
    # transformers' BertForMaskedLM has 109,514,298, and the task head adds two layers.
    assert facts["parameters"] == 109_514_298 + 769 * 768 + 769 * 7
    assert facts["joint_flops"] == 6 * facts["parameters"] * 150_000 * 256 * 128
    assert "BERT-Base" in plan_text.as_text(facts)


def test_plan_counts_the_fine_tuning_of_each_task():
    one, two = (planning.plan(settings("demo", {"task.path": p}), None, 1, 2) for p in ("a", "a,b"))
    assert two["finetune_flops"] == 2 * one["finetune_flops"]
    assert two["joint_flops"] == one["joint_flops"]


def test_paper_settings_that_flops_do_not_check():
    found = settings("paper:chemprot,medium")
    assert (found.selection.top_k, found.joint.rho1, found.joint.rho2) == (5000, 999, 100)
    for stage in (found.joint, found.finetune):
        assert (stage.optimizer, stage.beta2, stage.centre_embeddings) == ("adamw", 0.999, False)
    assert (found.finetune.keep_head, found.finetune.adversarial) == (False, 0)
    assert round(found.joint.warmup * found.joint.steps) == 10_000
    assert (found.task.metric, found.selection.overlap_words) == (("micro_f1",), 0)
    with pytest.raises(TlmError, match="TASK is one of ag"):
        tlm_jax.load_config("paper:scierc,small")


@pytest.mark.parametrize("name", loading.RECIPES)
def test_shipped_configs_divide_over_a_cube(name):
    found = settings(name, {"mesh.data": 2, "mesh.fsdp": 2, "mesh.tensor": 2})
    grid = mesh_for(found, jax.devices())
    mesh.check_fits(starting.spec_for(found, 100, None), grid)
    assert grid.size == 8


def test_the_manual_lists_every_key_with_its_default():
    rows = [
        line.split(" | ")
        for line in (ROOT / "docs/config.md").read_text().splitlines()
        if line.startswith("| `")
    ]
    listed = {
        row[0].strip("| `"): row[1].strip("`")
        for row in rows
        if row[0].strip("| `") in checking.KEYS
    }
    for name, field in checking.KEYS.items():
        assert checking.checked(name, listed[name].strip()) == field.default, name


def test_the_defaults_are_the_quick_recipe():
    assert settings("quick") == Settings()
    assert Settings().vectors.size and Settings().model.local_layers


# What the recipes with word vectors add, each with the value that switches it off.
NO_ADDITIONS = {
    "vectors.size": 0,
    "model.local_layers": 0,
    "model.primed": False,
    "joint.softmax": "vocabulary",
    "joint.task_mask_rate": None,
    "joint.beta2": 0.999,
    "joint.centre_embeddings": False,
    "finetune.beta2": 0.999,
    "finetune.embedding_dropout": 0.0,
    "finetune.keep_head": False,
    "finetune.adversarial": 0.0,
    "minutes": None,
    "blend": False,
}


@pytest.mark.parametrize("scale", ["small", "medium", "large"])
@pytest.mark.parametrize("task", TASKS)
def test_the_papers_settings_have_none_of_our_additions(task, scale):
    published = {
        "model.arch": "bert",
        "model.dropout": 0.1,
        "vocabulary.name": "google-bert/bert-base-uncased",
        "rows.packed": False,
        "rows.windows": False,
        "task.balance_labels": False,
        "joint.optimizer": "adamw",
        "joint.mask_rate": 0.15,
        "joint.learning_rate": 1e-4,
        "finetune.optimizer": "adamw",
        "finetune.learning_rate": 2e-5,
        "finetune.calibrate": False,
    }
    found = checking.values_of(settings(f"paper:{task},{scale}"))
    assert found.items() >= (NO_ADDITIONS | published).items()


def test_the_finetune_recipe_is_plain_fine_tuning():
    plain = {
        "joint.steps": 0,
        "joint.optimizer": "adamw",
        "joint.rho2": 20.0,
        "model.dropout": 0.1,
        "rows.task_length": 128,
        "finetune.optimizer": "auto",
        "finetune.learning_rate": None,
        "finetune.muon_steps": 5,
        "finetune.eval_every": 0.1,
    }
    assert checking.values_of(settings("finetune")).items() >= (NO_ADDITIONS | plain).items()
