"""Cloud Storage, the hub, TFDS and Beam, through the commands."""

import csv
import json
import os
import subprocess
import sys

import gcsfs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.support import command, contents, selected_rows
from tests.system import test_interruptions as processes
from tlm_jax.select.index import Index

TWO_WORKERS = (
    "--runner",
    "DirectRunner",
    "--direct_running_mode=multi_processing",
    "--direct_num_workers=2",
)


@pytest.fixture
def bucket(cloud):
    return gcsfs.GCSFileSystem(
        token="anon", endpoint_url=cloud["STORAGE_EMULATOR_HOST"], use_listings_cache=False
    )


def data_steps(corpus, task, out, *more, **options):
    index, selection = f"{out}/index", f"{out}/selection"
    command("build_index", "--corpus", corpus, "--shard_mb", 0.01, "--out", index, *more, **options)
    command(
        "select_data",
        "--index",
        index,
        "--task",
        task,
        "--top_k",
        5,
        "--out",
        selection,
        *more,
        **options,
    )
    arguments = "--selection", selection, "--task", task, "--config", "base", *support.flags()
    command("write_records", *arguments, "--out", f"{out}/records", *more, **options)


@pytest.fixture(scope="module")
def local(corpus, task, tmp_path_factory):
    data_steps(corpus, task, out := tmp_path_factory.mktemp("local"))
    return out


def test_two_beam_workers_write_the_bytes_that_one_machine_does(corpus, task, local, tmp_path):
    data_steps(corpus, task, tmp_path, *TWO_WORKERS)
    assert contents(tmp_path) == contents(local)


def test_a_bad_file_on_a_beam_worker_gets_its_own_message(tmp_path):
    corpus = support.write_corpus(tmp_path / "corpus")
    (corpus / "part-3.jsonl").write_text('{"text": "fine"}\n{"te')
    errors = command(
        "build_index", "--corpus", corpus, "--out", tmp_path / "index", *TWO_WORKERS, status=2
    )[1]
    assert "part-3.jsonl, line 2" in errors.splitlines()[-1]


def test_every_data_step_reads_and_writes_cloud_storage(
    cloud, bucket, corpus, task, local, tmp_path
):
    bucket.put(str(corpus), "bucket/in/corpus", recursive=True)
    bucket.put(str(task), "bucket/in/topics", recursive=True)
    data_steps(
        "gs://bucket/in/corpus/*.jsonl", "gs://bucket/in/topics", "gs://bucket/out", env=cloud
    )
    assert {
        name.removeprefix("bucket/out/"): bucket.cat(name) for name in bucket.find("bucket/out")
    } == contents(local)


def test_a_run_on_cloud_storage_survives_a_kill(cloud, bucket, records, tmp_path):
    bucket.put(str(records), "bucket/records", recursive=True)
    options, environment = {"checkpoint.every": 8}, cloud | {"TLM_CACHE": str(tmp_path / "cache")}
    process = processes.start("gs://bucket/records", "gs://bucket/run", options, env=environment)
    processes.wait_for(
        process, lambda: bucket.exists("bucket/run/checkpoints/joint/8/commit_success.txt")
    )
    process.kill()
    process.communicate()
    errors = support.finish(
        processes.start("gs://bucket/records", "gs://bucket/run", options, env=environment)
    )[1]
    assert "Waiting up to" in errors and "Continuing from joint step" in errors
    command("export_hf", "--run", "gs://bucket/run", "--out", "gs://bucket/hf", env=environment)
    bucket.get("bucket/run", str(tmp_path / "run"), recursive=True)
    support.finish(processes.start(records, tmp_path / "whole", options))
    np.testing.assert_equal(support.weights(tmp_path / "run"), support.weights(tmp_path / "whole"))
    assert processes.losses(tmp_path / "run") == processes.losses(tmp_path / "whole")
    assert bucket.exists("bucket/hf/model.safetensors") and not bucket.exists("bucket/run/.lease")


def test_wikipedia_streams_to_a_chosen_size_beside_ones_own_text(hub, tmp_path):
    root, environment, fetched = hub
    (folder := root / "wikimedia/wikipedia/20231101.en").mkdir(parents=True)
    for part in range(3):  # 100 kB each
        texts = [f"article {part} {i} " + "word " * 197 for i in range(100)]
        table = pa.table(
            {"id": list(map(str, range(100))), "title": ["Title"] * 100, "text": texts}
        )
        path = folder / f"train-0000{part}-of-00003.parquet"
        pq.write_table(table, path, row_group_size=10, write_statistics=False)
    (tmp_path / "mine.txt").write_text("my own text")
    corpus = "--corpus", "wikipedia:0.00015", tmp_path / "mine.txt"
    command("build_index", *corpus, "--max_words", 0, "--out", tmp_path / "index", env=environment)
    texts = list(Index(tmp_path / "index").texts())
    assert (
        len(texts) == 151 and texts[149].startswith("article 1 49") and texts[150] == "my own text"
    )
    assert len(fetched) == 2
    errors = command(
        "build_index",
        "--corpus",
        "wikipedia:1:xx",
        "--out",
        tmp_path / "x",
        env=environment,
        status=2,
    )[1]
    assert "Check the language" in errors


def test_the_paper_config_takes_the_authors_data_when_given_no_paths(
    hub, records, selection, tmp_path
):
    root, environment, _ = hub
    (folder := root / "yxchar/sciie-tlm").mkdir(parents=True)
    tables = {
        f"{split}.csv": support.examples(30, seed)
        for seed, split in enumerate(("train", "dev", "test"))
    }
    tables["small_external.csv"] = [
        {"text": r["text"], "id": r["row"], "rank": r["rank"]} for r in selected_rows(selection)
    ]
    for name, rows in tables.items():
        with open(folder / name, "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    flags = support.flags({"vocabulary.name": records, "model.heads": 2})
    command(
        "main",
        "--config",
        "paper:sciie,small",
        "--workdir",
        tmp_path / "run",
        *flags,
        env=environment,
    )
    counts = json.loads((tmp_path / "run/records/manifest.json").read_text())["counts"]
    assert counts["external"]["records"] == len(tables["small_external.csv"])
    assert json.loads((tmp_path / "run/results.json").read_text())["examples"]["test"] == 30


BUILD_DATA_SET = """
import sys
import tensorflow_datasets as tfds
from tests import support

tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
tfds.core.utils.gcs_utils._is_gcs_disabled = True

class Topics(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        label = tfds.features.ClassLabel(names=list(support.TOPICS))
        features = tfds.features.FeaturesDict({"sentence": tfds.features.Text(), "label": label})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, _):
        sizes = {"train": 60, "validation": 9, "test": 12}
        return {split: self._generate_examples(size) for split, size in sizes.items()}

    def _generate_examples(self, size):
        for key, row in enumerate(support.examples(size, size)):
            yield key, {"sentence": row["text"], "label": row["label"]}

Topics(data_dir=sys.argv[1], file_format="array_record").download_and_prepare()
"""


def test_tfds_gives_a_corpus_and_a_task_without_tensorflow(tmp_path):
    subprocess.run(
        [sys.executable, "-c", BUILD_DATA_SET, tmp_path / "tfds"], check=True, cwd=support.ROOT
    )
    (tmp_path / "tensorflow.py").write_text(
        "raise ModuleNotFoundError('No module', name='tensorflow')"
    )
    path = os.pathsep.join([str(tmp_path), str(support.ROOT)])
    data_steps(
        "tfds:topics",
        "tfds:topics",
        tmp_path,
        env={"TFDS_DATA_DIR": str(tmp_path / "tfds"), "PYTHONPATH": path},
    )
    assert sorted(Index(tmp_path / "index").texts()) == sorted(
        row["text"] for row in support.examples(60, 60)
    )
    stored = json.loads((tmp_path / "records/manifest.json").read_text())["counts"]["tasks"][
        "topics"
    ]
    assert (stored["examples"], stored["scheme"]["labels"]) == (
        {"train": 60, "dev": 9, "test": 12},
        list(support.TOPICS),
    )
