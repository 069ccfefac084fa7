"""A copy of the code with one more kind of task, stage and member, added as the manual says."""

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
        self.turns = Turns(0, 1)


# In order,"""
MEMBER = """import numpy as np
from tlm_jax.model.array_member import ArrayMember


class Prior(ArrayMember):
    name = "prior"

    @classmethod
    def suits(cls, inputs):
        return inputs.settings.blend

    @classmethod
    def learn(cls, inputs):
        return {"logits": np.log(np.bincount(inputs.task.splits["train"].truth))}

    def outputs(self, chunk):
        return np.tile(self.arrays["logits"], (len(chunk.texts), 1))

    def to_graph(self, tokens):
        return tokens.graph.op("Identity", self.arrays["logits"])
"""
CHANGES = {
    "tlm_jax/kinds/__init__.py": {
        "# The first is the default.": KIND,
        r"Regression, Spans\)": "Regression, Spans, Ordinal)",
    },
    "tlm_jax/network/training/stages.py": {"# In order,": STAGE, r"\(Joint, ": "(Joint, Adapt, "},
    "tlm_jax/store/migrations.py": {'"minutes": None,': '"minutes": None, "adapt.steps": 0,'},
    "tlm_jax/model/member.py": {
        "(    NETWORK: )": r'    "prior": "tlm_jax.model.prior.Prior",\n\1'
    },
    "tlm_jax/config/schema.py": {
        "(    finetune: Fine)": r"    adapt: StageOptions = StageOptions(steps=5, batch_size=8)\n\1"
    },
}


def test_a_new_kind_stage_and_member_are_trained_planned_and_strand_nothing(task, tmp_path):
    changed_copy(tmp_path, CHANGES)
    (tmp_path / "tlm_jax/model/prior.py").write_text(MEMBER)

    def run(*arguments):
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, text=True)

    keys = {"task.path": task, "task.kind": "ordinal", "selection.method": "none", "blend": True}
    run("-m", "tlm_jax.main", "--config=base", "--workdir=run", *support.flags(keys))
    results = json.loads(contents(tmp_path / "run")["results.json"])
    assert list(results["stages"]) == ["joint", "adapt", "finetune"] and results["test"] > 90
    assert results["stages"]["finetune"]["loss"] > 100 > results["stages"]["adapt"]["loss"]
    assert list(results["candidates"]) == ["linear", "prior", "network", "blend"]
    report = json.loads(run("tools/evaluate.py", "--run=run", f"--task={task}", "--json"))
    assert results["choice"] == "blend" and report["scores"] == results["test_scores"]
    exported = run("tools/export_onnx.py", "--run=run", "--out=onnx")
    assert f"on dev is {results['dev']:.2f}" in exported
    plan = json.loads(run("tools/plan.py", "--config=base", "--json", *support.flags(keys)))
    assert plan["tokens"] == results["tokens"] and plan["adapt_tokens"] == 5 * 8 * 32
    assert " passed" in run("-m", "pytest", "-q", "tests/releases", "-k", "reuse and v1")
