"""What a sweep's tables tell of the user's machine."""

import csv

from tlm_jax.study import sweep_tables, sweeps
from tlm_jax.study.studies import Cell


def test_the_tables_hold_no_absolute_path_and_no_control_character(tmp_path):
    results = {"task": "a\x1b\x9bb", "metric": "f1", "dev": 1.0, "test": 2.0, "parameters": 3}
    results |= {"flops": 4.0, "run": f"{tmp_path}/runs/a/b"}
    findings = {"external": {"tokens": 5}, "baselines": {}}
    rows = ["fine-tuned /home/ann/old/run", "init_from=/home/ann/new/run, seed=1", "a / b, x/y"]
    outcomes = [sweeps.Outcome(Cell(row, "", {}), "", [results], findings) for row in rows]
    sweep_tables.write(outcomes, str(tmp_path), "results")
    texts = [(tmp_path / f"results.{ending}").read_text() for ending in ("csv", "md")]
    names = [line["row"] for line in csv.DictReader(texts[0].splitlines())]
    assert names == ["fine-tuned old/run", "init_from=new/run, seed=1", "a / b, x/y"]
    assert not any(piece in text for text in texts for piece in ("/home", "\x1b", "\x9b"))
