"""A copy of the code with one more kind of task and one more stage, added as the manual says."""

import json
import subprocess
import sys

from tests import support
from tests.support import contents
from tests.system.test_next_release import changed_copy

KIND = """class Ordinal(Classification):
    kind = "ordinal"

    def losses(self, parts, outputs_BMC, targets, weights):
        return 100 + super().losses(parts, outputs_BMC, targets, weights)


# The first is the default."""
STAGE = """class Adapt(Stage):
    name = "adapt"
    shared = False
    has_mlm = True

    def __init__(self, settings, setup, tasks):
        super().__init__(settings, setup, tasks)
        objective = ExternalObjective(Masking(0.2, setup.tokens.size, 4, setup.tokens.special))
        self.seed = (settings.seed, 2)
        self.inherits = ("encoder", "mlm", "heads")
        self.sources = {0: Source(tasks[0], setup.layout(settings.rows, tasks[0]), objective)}
        self.mix = Mix(0, 1)


# In order,"""
CHANGES = {
    "tlm_jax/kinds/__init__.py": {
        "# The first is the default.": KIND,
        r"Multilabel, Regression\)": "Multilabel, Regression, Ordinal)",
    },
    "tlm_jax/training/stages.py": {"# In order,": STAGE, r"\(Joint, ": "(Joint, Adapt, "},
    "tlm_jax/config/schema.py": {
        "(    finetune: Fine)": r"    adapt: StageOptions = StageOptions(steps=5, batch_size=8)\n\1"
    },
}


def test_a_new_kind_and_a_new_stage_are_trained_planned_and_strand_nothing(task, tmp_path):
    changed_copy(tmp_path, CHANGES)

    def run(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)

    keys = {"task.path": task, "task.kind": "ordinal", "selection.method": "none"}
    run("-m", "tlm_jax.main", "--config=base", "--workdir=run", *support.flags(keys))
    results = json.loads(contents(tmp_path / "run")["results.json"])
    assert list(results["stages"]) == ["joint", "adapt", "finetune"] and results["test"] > 90
    assert results["stages"]["finetune"]["loss"] > 100 > results["stages"]["adapt"]["loss"]
    plan = json.loads(run("tools/plan.py", "--config=base", "--json", *support.flags(keys)))
    assert plan["tokens"] == results["tokens"] and plan["adapt_tokens"] == 5 * 8 * 32
    assert "21 passed" in run("-m", "pytest", "-q", "tests/releases", "-k", "reuse")
