import types

import numpy as np

import tlm_jax
from tests import support
from tlm_jax.records.store import Records
from tlm_jax.training import scoring


def test_the_results_name_the_classes_that_a_split_lacks(tmp_path):
    folder = support.write_task(tmp_path / "task")
    support.write_jsonl(folder / "test.jsonl", support.examples(2, 5))
    tlm_jax.write_records(folder, support.config(), tmp_path / "records")
    records = Records(tmp_path / "records")
    [task] = records.tasks

    def outputs(weights, split):
        return np.eye(3)[np.arange(len(task.splits[split].lengths)) % 3]

    scorer = types.SimpleNamespace(task=task, outputs=outputs)
    results = scoring.write(str(tmp_path), records, scorer, {}, "macro_f1", calibrate=False)
    assert (results["test"], results["absent_classes"]) == (100, {"test": ["sky"]})
