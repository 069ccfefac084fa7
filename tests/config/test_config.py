import statistics

import jax
import pytest

import tlm_jax
from tests import support
from tests.support import ROOT, mesh_for, settings
from tlm_jax import TlmError
from tlm_jax.config import checking, loading
from tlm_jax.pipeline import plan_text, planning, resolving
from tlm_jax.runtime import mesh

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
        ({"task.metric": "f1"}, "task.metric must be one of"),
        ({"joint.external_only": "maybe"}, "joint.external_only must be true or false"),
        ({"model.heads": 3}, r"model.width \(128\) must be a multiple of model.heads"),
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
    for name, message in ((tmp_path / "mine.py", "must define get_config"), ("cpu:x", "takes no")):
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
    mesh.check_fits(resolving.spec_for(found, 100, None), grid)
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
