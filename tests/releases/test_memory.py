"""A released run knows the texts that it was trained on, from whatever it still has."""

import shutil
from pathlib import Path

import pytest

import tlm_jax
from tests import support
from tlm_jax.model.runs import memory
from tlm_jax.model.runs.run import Run
from tlm_jax.read.tasks import known
from tlm_jax.read.tasks.known import Known

CASES = [("v1", "modern", "tickets.csv"), ("v2", "fit_linear", "noisy.csv")]
CASES += [("v2", "vectors", "noisy.csv")]


@pytest.mark.parametrize("lost", ["nothing", "records"])
@pytest.mark.parametrize(("release", "run", "file"), CASES)
def test_it_knows_replies_to_its_training_texts(folders, run, file, lost):
    shutil.rmtree(f"{run}/{lost}", ignore_errors=True)
    replies = Known.of([f"Re: {row['text']}" for row in support.read_csv(file)])
    [(seen, _)] = known.overlaps(memory.trained_on(Run(str(folders / run))), [replies])
    assert 0.78 < seen.mean() < 0.85


@pytest.mark.parametrize("release", ["v2"])
def test_a_run_that_starts_from_it_keeps_its_test_rows(folders):
    text = Path("noisy.csv").read_text()
    Path("grown.csv").write_text(text + "A ship near the new harbour.,sea\n")
    shutil.rmtree("vectors/records")
    config = tlm_jax.load_config("finetune", {"init_from": "vectors"})
    tlm_jax.write_records("grown.csv", config, "grown")
    (test,) = Path("grown").glob("tasks/*/test.parquet")
    before = {row["text"] for row in support.read_csv("vectors/test_review.csv")}
    now = set(support.pq.read_table(test)["text"].to_pylist())
    assert before <= now <= before | {"A ship near the new harbour."}
