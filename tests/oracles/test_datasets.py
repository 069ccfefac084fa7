"""`fit` on the objects of Hugging Face's `datasets`."""

import datasets

import tlm_jax
from tests import support
from tests.pretending import pretend


def test_a_shuffled_dataset_keeps_its_class_names_and_its_splits(tmp_path):
    whole = datasets.Dataset.from_list(support.examples(120, 0)).class_encode_column("label")
    with pretend():
        results = tlm_jax.fit(whole.train_test_split(20, seed=0), minutes=0.2, workdir=tmp_path)
    assert results["examples"]["test"] == 20 and results["test"] > 90
    assert tlm_jax.load(tmp_path).predict(["ship and tide"])[0]["label"] == "sea"
