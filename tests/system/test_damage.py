"""Flipped bits, truncations and kills. Each gives the clean result or a clear refusal."""

import collections
import json
import multiprocessing
import random
import re
import shutil
import signal

import numpy as np
import pytest

import tlm_jax
from tests import support
from tests.system import killing
from tests.system.test_interruptions import losses
from tlm_jax import TlmError
from tlm_jax.jobs.report import page
from tlm_jax.model import loading
from tlm_jax.model.huggingface import weight_names
from tlm_jax.model.runs.run import Run
from tlm_jax.records.store import Records

DAMAGES_A_FOLDER = 50
JOBS = 5  # each is killed once in each of the six phases
ADVICE = re.compile("Restore it|Copy the|Run its")


def data_files(folder):
    return {name: data for name, data in support.contents(folder).items() if name[0] != "."}


def use_index(folder, fixture, out):
    tlm_jax.select_data(folder, fixture("task"), out, top_k=5)
    return data_files(out)


def use_selection(folder, fixture, out):
    tlm_jax.write_records(fixture("task"), support.config(), out, selection=folder)
    return data_files(out)


def use_records(folder, fixture, out):
    """All that training reads."""
    opened = Records(folder)
    opened.verify()
    (stored,) = opened.tasks
    every = [opened.external, *stored.splits.values()]
    examples = [[(int(n), each[i]) for i, n in enumerate(each.lengths)] for each in every]
    facts = opened.fingerprint, opened.counts, opened.vocabulary.tokenizer.to_str()
    return examples, stored.scheme, facts


def use_run(folder, fixture, out):
    """All that predicting and fine-tuning read, and what the run's command leaves to its user."""
    found = []
    for encoder in (False, True):
        model = loading.open_model(str(folder), encoder=encoder)
        network = model.network
        weights = {name: a.tobytes() for name, a in weight_names.flatten(network.weights()).items()}
        found += [weights, model.tokenizer.tokenizer.to_str(), network.identity, network.spec]
        found += [model.schemes, network.length, model.origin, model.results, model.config]
        found.append(model.mix)  # the calibration, which the weights do not hold
    results = support.train(folder, {"records": fixture("records")}, report=True)
    files = data_files(folder).items()
    return found, results, [f for f in files if not f[0].startswith(("checkpoints", "manifest"))]


def kind_of(name):
    """Orbax names its data files at random, so those of a checkpoint go by its items."""
    if not name.startswith("checkpoints/"):
        return name
    _, stage, _, item, *_ = name.split("/")
    return f"{stage} weights, data: {'/d/' in name}" if item == "weights" else item


def damage(folder, rng):
    """Every kind of file is as likely as any other, however many or large its files are."""
    kinds = collections.defaultdict(list)
    for name, data in data_files(folder).items():
        if data:  # Orbax's markers are empty
            kinds[kind_of(name)].append((len(data), name))
    sizes, names = zip(*sorted(kinds[rng.choice(sorted(kinds))]), strict=True)
    path = folder / rng.choices(names, sizes)[0]
    place = int(rng.random() * path.stat().st_size)
    if rng.random() < 0.25:
        path.write_bytes(path.read_bytes()[:place])
    else:
        support.flip(path, place, rng.randrange(8))
    return path


@pytest.mark.parametrize(
    ("kind", "use"),
    [
        ("index", use_index),
        ("selection", use_selection),
        ("records", use_records),
        ("run", use_run),
    ],
)
def test_damage_gives_the_clean_result_or_a_clear_refusal(request, tmp_path, kind, use):
    fixture = request.getfixturevalue
    rng, clean, copy = random.Random(kind), fixture(kind), tmp_path / kind
    wanted = use(shutil.copytree(clean, copy), fixture, tmp_path / "wanted")
    outcomes = collections.defaultdict(list)
    for number in range(DAMAGES_A_FOLDER):
        shutil.rmtree(copy)
        path = damage(shutil.copytree(clean, copy), rng)
        try:
            outcome = "clean" if use(copy, fixture, tmp_path / str(number)) == wanted else "wrong"
        except TlmError as error:
            is_clear = path.name in str(error) and ADVICE.search(str(error))
            outcome = "refused" if is_clear else f"unclear: {error}"
        except Exception as error:
            outcome = f"crashed: {error!r}"
        outcomes[outcome].append(str(path.relative_to(copy)))
    print(kind, collections.Counter(o.split(":")[0] for o in outcomes for _ in outcomes[o]))
    assert not {o: names for o, names in outcomes.items() if o not in ("clean", "refused")}
    assert len(outcomes["refused"]) >= DAMAGES_A_FOLDER // 3


@pytest.fixture
def in_a_process(monkeypatch):
    """Runs `killing.run` in a fork of a process that has done the imports, and gives its status."""
    monkeypatch.setenv("PYTHONPATH", str(support.ROOT))
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([killing.__name__])

    def run(*arguments):
        process = context.Process(target=killing.run, args=arguments)
        process.start()
        try:
            process.join(400)
            return process.exitcode
        finally:
            process.kill()

    return run


def assert_same_job(job, whole):
    for stage in ("joint", "finetune"):
        np.testing.assert_equal(support.weights(job, stage), support.weights(whole, stage))
    assert losses(job) == losses(whole)
    found, wanted = support.contents(job), support.contents(whole)
    for name in wanted:
        if re.match("index/|selection/|records/|.*_predictions|findings|model|tokenizer", name):
            assert found[name] == wanted[name], name
    found, wanted = (json.loads(files["results.json"]) for files in (found, wanted))
    for key in wanted.keys() - {"seconds", "stages"}:
        assert found[key] == wanted[key], key
    page.write(Run(str(job)))  # which reads the rest


def test_a_job_that_is_killed_in_every_phase_ends_as_an_unbroken_one(
    corpus, task, tmp_path, in_a_process
):
    keys = {"corpus.path": corpus, "task.path": task, "checkpoint.every": 8, "finetune.steps": 16}
    keys |= {"finetune.eval_every": 0.5, "joint.optimizer": "adamw", "finetune.optimizer": "adamw"}
    keys |= {"model.layers": 1, "finetune.adversarial": 0.0}  # so that a start takes little time
    assert in_a_process(tmp_path / "whole", keys) == 0
    changes = json.loads((tmp_path / "whole.json").read_text())
    assert min(changes.values()) > 5, changes
    rng = random.Random(0)
    for number in range(JOBS):
        job = tmp_path / f"job-{number}"
        for phase, count in changes.items():
            # The jobs share out each phase, so that its start, middle and end are all hit.
            moment = int((number + rng.random()) / JOBS * count)
            delay = rng.choice([0, rng.random() / 100])
            assert in_a_process(job, keys, phase, moment, delay) == -signal.SIGKILL, (phase, moment)
        assert in_a_process(job, keys) == 0
        assert_same_job(job, tmp_path / "whole")
