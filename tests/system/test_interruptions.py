"""Real processes, killed and signalled."""

import json
import signal
import time

import numpy as np

from tests import support
from tests.support import read_jsonl
from tests.system.servers import free_port
from tlm_jax.network.training import checkpoints

LONG = {"joint.steps": 120, "finetune.steps": 120, "checkpoint.every": 10}
# Rounding differs between meshes, and Adam's usual epsilon would magnify it.
STEADY = {"joint.epsilon": 1e-3, "finetune.epsilon": 1e-3, "finetune.learning_rate": 1e-3}


def start(records, workdir, overrides, *more, **options):
    flags = support.flags({"records": records} | overrides)
    return support.start("main", "--config", "base", "--workdir", workdir, *flags, *more, **options)


def wait_for(process, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()[1]
        time.sleep(0.001)


def saved(run, stage, step):
    return lambda: max(checkpoints.saved_steps(str(run), stage), default=0) >= step


def losses(run):
    return [
        (row["stage"], row["step"], row["loss"], row.get("dev"))
        for row in read_jsonl(run / "metrics.jsonl")
    ]


def test_killed_runs_end_bit_for_bit_as_an_unbroken_one(records, tmp_path):
    support.finish(start(records, whole := tmp_path / "whole", LONG))
    run = tmp_path / "run"

    def saving():
        return saved(run, "joint", 50)() and any(run.glob("checkpoints/joint/*tmp*/weights*"))

    for moment in (saved(run, "joint", 20), saving, saved(run, "finetune", 40)):
        process = start(records, run, LONG)
        wait_for(process, moment)
        process.kill()
        support.finish(process, -signal.SIGKILL)

    process = start(records, run, LONG)
    wait_for(process, saved(run, "finetune", 70))
    process.send_signal(signal.SIGSTOP)
    assert "in use by another run" in support.finish(start(records, run, LONG), 2)[1]
    process.terminate()
    process.send_signal(signal.SIGCONT)
    errors = support.finish(process, 143)[1]
    assert f"saved at finetune step {checkpoints.saved_steps(str(run), 'finetune')[-1]}." in errors

    support.finish(start(records, run, LONG))
    for stage in ("joint", "finetune"):
        np.testing.assert_equal(support.weights(run, stage), support.weights(whole, stage))
    assert losses(run) == losses(whole)
    assert read_jsonl(run / "test_predictions.jsonl") == read_jsonl(
        whole / "test_predictions.jsonl"
    )


def assert_same_updates(run, other):
    np.testing.assert_allclose(
        *([loss for _, _, loss, _ in losses(r)] for r in (run, other)), rtol=2e-3
    )
    wanted = support.weights(other, "joint")
    for name, array in support.weights(run, "joint").items():
        np.testing.assert_allclose(array, wanted[name], atol=2e-4, err_msg=name)


def test_saved_on_eight_devices_resumed_on_two_and_used_on_one(records, tmp_path):
    options, run = STEADY | {"checkpoint.every": 2}, tmp_path / "run"
    process = start(
        records, run, options | {"mesh.fsdp": 2, "mesh.tensor": 2}, env={"JAX_NUM_CPU_DEVICES": "8"}
    )
    wait_for(process, saved(run, "joint", 4))
    process.terminate()
    assert "data 2 × fsdp 2 × tensor 2" in support.finish(process, 143)[1]
    errors = support.finish(
        start(records, run, options | {"mesh.fsdp": 2}, env={"JAX_NUM_CPU_DEVICES": "2"})
    )[1]
    assert "Continuing from joint step" in errors
    support.train(tmp_path / "one", STEADY | {"records": records})
    assert_same_updates(run, tmp_path / "one")
    assert (
        json.loads(support.command("predict", "--run", run, stdin="ship wave tide")[0])["label"]
        == "sea"
    )


def start_hosts(records, workdir, overrides, folders=(None, None), env=None, more=()):
    cluster = "--coordinator", f"127.0.0.1:{free_port()}", "--num_processes", 2, *more
    return [
        start(records, workdir, overrides, *cluster, "--process_id", number, cwd=folder, env=env)
        for number, folder in enumerate(folders)
    ]


def test_two_hosts_stop_together_and_give_the_updates_of_one(records, tmp_path):
    assert len(list(records.glob("external/*.tfrecord"))) == 1  # fewer files than hosts
    options, run = (
        STEADY | {"checkpoint.every": 2, "mesh.fsdp": 2, "task.metric": "accuracy"},
        tmp_path / "run",
    )
    hosts = start_hosts(records, run, options)
    wait_for(hosts[0], saved(run, "joint", 4))
    hosts[1].terminate()
    last_words = {support.finish(host, 143)[1].splitlines()[-1] for host in hosts}
    step = checkpoints.saved_steps(str(run), "joint")[-1]
    assert last_words == {
        f"Stopped, and saved at joint step {step}. Run the same command to continue."
    }

    first, second = (
        support.finish(host)
        for host in start_hosts(records, run, options | {"checkpoint.every": 99})
    )
    assert "accuracy" in first[0] and "accuracy" not in second[0] and "step/s" not in second[1]
    alone = support.train(
        tmp_path / "one", STEADY | {"records": records, "task.metric": "accuracy"}
    )
    assert_same_updates(run, tmp_path / "one")
    results = json.loads((run / "results.json").read_text())
    assert (results["dev"], results["examples"]["dev"]) == (alone["dev"], 7)
    scores = [dev for *_, dev in losses(run) if dev is not None]
    assert scores == [dev for *_, dev in losses(tmp_path / "one") if dev is not None]
    assert all(round(dev * 7 / 100, 9).is_integer() for dev in scores)


def test_a_host_whose_rows_are_all_empty_changes_no_update(records, tmp_path):
    options = STEADY | {"joint.batch_size": 3, "finetune.batch_size": 2, "model.dropout": 0.1}
    hosts = start_hosts(records, tmp_path / "run", options, env={"JAX_NUM_CPU_DEVICES": "2"})
    logs = [support.finish(host)[1] for host in hosts]
    assert "each batch gets 2 empty rows" in logs[0]
    alone = support.train(tmp_path / "one", options | {"records": records})
    assert_same_updates(tmp_path / "run", tmp_path / "one")
    assert json.loads((tmp_path / "run" / "results.json").read_text())["tokens"] == alone["tokens"]


def test_a_host_that_waits_for_a_stalled_one_ends_with_a_message(records, tmp_path):
    # Starting and compiling take longer than this limit, and must not count against it.
    options = {"device.stall_minutes": 0.05, "joint.steps": 20_000, "checkpoint.every": 20_000}
    first, second = start_hosts(records, tmp_path, options)
    log = tmp_path / "metrics.jsonl"
    try:
        wait_for(first, lambda: log.exists() and log.stat().st_size)
        second.send_signal(signal.SIGSTOP)
        errors = support.finish(first, 75)[1]
    finally:
        for host in (first, second):
            host.kill()
            host.wait()
    assert "error: Host 0 has waited 0.05 minutes for joint step" in errors


def test_a_workdir_that_the_hosts_do_not_share_is_caught(records, tmp_path):
    for folder in (folders := [tmp_path / "a", tmp_path / "b"]):
        folder.mkdir()
    for host in start_hosts(records, "run", {}, folders):
        assert "workdir is not shared" in support.finish(host, 2)[1]
