import pytest

from tests.support import ROOT
from tlm_jax import TlmError
from tlm_jax.study import planning, studies


@pytest.mark.parametrize("study", sorted(p.stem for p in ROOT.glob("configs/studies/*.toml")))
def test_every_cell_of_a_shipped_study_is_valid_and_differs(study):
    cells = studies.plan("base", {}, study=study)
    choices = [settings for cell in cells for settings in cell.choices.values()]
    assert len(set(choices)) == len(choices) >= len(cells) > 1


def test_the_budget_study_spends_what_its_rows_say():
    spent, joint = {}, {}
    for cell in studies.plan("base", {}, study="budget"):
        facts = planning.plan(next(iter(cell.choices.values())), None, 0.4, 7)
        spent[cell.row] = facts["joint_flops"] + facts["finetune_flops"]
        joint[cell.row] = facts["joint_flops"]
    budget = spent.pop("base.py")
    del spent["four times the tokens"]
    assert joint["four times the tokens"] == pytest.approx(4 * joint["base.py"], rel=0.05)
    assert list(spent.values()) == pytest.approx([budget] * len(spent), rel=0.05)


def test_rows_columns_and_choices_multiply():
    cells = studies.plan(
        "cpu",
        {"task.metric": ["accuracy,micro_f1"], "corpus.path": ["a", "b"], "joint.steps": "9"},
        tasks=["x/one", "two.csv"],
        grid=[["joint.rho1", "1", "3"]],
        tune=[["joint.rho2", "0", "5"], ["seed", "1", "2"]],
        pretrained="model",
    )
    assert [(cell.row, cell.column, len(cell.choices)) for cell in cells[3:]] == [
        ("joint.rho1=1", "two", 4),
        ("joint.rho1=3", "two", 4),
        ("fine-tuned model", "two", 2),
    ]
    settings = cells[4].choices["joint.rho2=5, seed=1"]
    assert (settings.joint.rho1, settings.joint.rho2, settings.joint.steps) == (3, 5, 9)
    assert (settings.task.metric, settings.corpus.path) == (("micro_f1",), ("a", "b"))
    assert {settings.joint.steps for settings in cells[5].choices.values()} == {0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": [["joint.rho", "1"]]}, "no config key joint.rho"),
        ({"tune": [["joint.rho1", "1", "-1"]]}, "joint.rho1 must be at least 0"),
        ({"grid": [["joint.rho1"]]}, "has no values"),
        ({"study": "nope"}, "one of budget, controls, corpus_size"),
    ],
)
def test_a_mistake_in_any_cell_is_found_before_the_first_runs(options, message):
    with pytest.raises(TlmError, match=message):
        studies.plan("base", {}, **options)
