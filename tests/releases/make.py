"""Makes the fixtures of a release, with that release's own code:

    git worktree add RELEASE COMMIT
    python tests/releases/make.py RELEASE tests/releases/NAME

`NAME.tar.xz` has the folders, and `NAME.json` the results to expect.
"""

import contextlib
import csv
import io
import json
import os
import pickle
import random
import signal
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import jobs

CHECKOUT, OUT = (Path(argument).resolve() for argument in sys.argv[1:])
JOBS = jobs.RELEASES[OUT.name]
ELSEWHERE = "/elsewhere"  # stands for the scratch folder in the absolute paths that are stored
sys.path.insert(0, str(CHECKOUT))
os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1", NO_GCE_CHECK="true")

import tlm_jax  # noqa: E402
from tests import support  # noqa: E402
from tests.pretending import pretend  # noqa: E402
from tlm_jax.model.runs import stored_paths  # noqa: E402
from tlm_jax.store import checksums  # noqa: E402

watchers = []
sys.addaudithook(lambda event, arguments: [watch(event, arguments) for watch in watchers])


def write_csv(name, rows):
    with open(name, "w", newline="") as file:
        writer = csv.DictWriter(file, ["text", "label"])
        writer.writeheader()
        writer.writerows(rows)


def noisy_examples():
    rng = random.Random(1)
    return [
        row | {"label": rng.choice(list(support.TOPICS))} if rng.random() < 0.3 else row
        for row in support.examples(240, 8)
    ]


def write_pairs(folder):
    """Writes pairs enough for the aligner to learn from, so that `fit` keeps it in the blend."""
    rng = random.Random(2)
    for seed, (split, count) in enumerate({"train": 200, "dev": 40, "test": 40}.items()):
        rows = []
        for row in support.examples(count, seed):
            other = row["label"] if rng.random() < 0.3 else rng.choice(list(support.TOPICS))
            likeness = 3 * (other == row["label"]) + round(rng.random(), 2)
            rows.append(row | {"text_pair": support.sentence(rng, other), "label": likeness})
        support.write_jsonl(folder / f"{split}.jsonl", rows)


def write_inputs():
    support.write_corpus(Path("corpus"), files=2, rows=60)
    support.write_task(Path("topics"))
    write_csv("tickets.csv", support.examples(120, 7))
    write_csv("noisy.csv", noisy_examples())
    write_pairs(Path("pairs"))
    rng = random.Random(0)

    def as_pair(row):
        other = rng.choice(list(support.TOPICS))
        likeness = 3 * (other == row["label"]) + round(rng.random(), 2)
        return {"text": row["text"], "text_pair": support.sentence(rng, other), "label": likeness}

    tags = {"food": ["edible"], "sea": ["wet", "blue"], "sky": ["blue"]}
    support.write_task(Path("likeness"), as_pair)
    support.write_task(Path("tags"), lambda row: row | {"label": tags[row["label"]]})


def run_until(watch, *command):
    watchers.append(watch)
    with contextlib.suppress(SystemExit):
        jobs.run(CHECKOUT, *command)
        raise AssertionError(f"{command} was not stopped.")
    watchers.clear()


def before_the_last_manifest(event, arguments):
    if event == "os.rename" and arguments[1].endswith("manifest.json"):  # noqa: SIM102
        if os.path.exists(arguments[1]):
            raise KeyboardInterrupt


def in_stage(stage, steps, nth_run=1):
    """Sends SIGTERM when the n-th run to be trained has logged so many steps of the stage."""
    logs = []

    def watch(event, arguments):
        if event == "open" and arguments[1] == "a" and str(arguments[0]).endswith("metrics.jsonl"):
            logs.append(arguments[0])
            logged = Path(arguments[0]).read_text().count(f'"{stage}"')
            if len(set(logs)) == nth_run and logged == steps:
                signal.raise_signal(signal.SIGTERM)

    return watch


def after_the_linear_model(name):
    """Interrupts a fit as it is about to store the first choice that follows its linear member."""

    def watch(event, arguments):
        is_plan = event == "os.rename" and str(arguments[1]).endswith("fit.json")
        if is_plan and Path(name, ".members/linear.npz").exists():
            raise KeyboardInterrupt

    return watch


def before_the_choice(name):
    """Interrupts a fit as it is about to store what it has kept."""

    def watch(event, arguments):
        if event == "open" and "blend.json" in str(arguments[0]) and name in str(arguments[0]):
            raise KeyboardInterrupt

    return watch


PHASES = {
    "training": lambda _: in_stage("joint", 6),
    "after the linear model": after_the_linear_model,
    "before the choice": before_the_choice,
}


def without_scratch(data):
    return data.replace(os.getcwd().encode(), ELSEWHERE.encode())


def configs_without_scratch():
    """Changes the paths before the release writes a config, so that its checksum is true."""
    as_stored = stored_paths.in_config

    def in_config(config, run):
        return json.loads(without_scratch(json.dumps(as_stored(config, run)).encode()))

    return mock.patch.object(stored_paths, "in_config", in_config)


def markers_without_scratch(files):
    """Returns the changes that take the scratch folder out of Orbax's markers among `files`.

    Nothing reads a marker's content, but a checkpoint's `checksums.json` covers it.
    """
    changed = {
        name: without_scratch(data)
        for name, data in files.items()
        if name.endswith("commit_success.txt")
    }
    for name in filter(lambda name: name.endswith("/checksums.json"), files):
        listed = json.loads(files[name])["files"]
        for item in listed:
            if marker := changed.get(f"{os.path.dirname(name)}/{item}"):
                listed[item] = checksums.of_bytes(marker)
        changed[name] = json.dumps(checksums.sealed({"files": listed}), indent=2).encode()
    return changed


def pickle_estimator(name, class_name, minutes):
    rows = noisy_examples()
    labels = [row["label"] for row in rows]
    if class_name == "TextRegressor":
        labels = [list(support.TOPICS).index(label) + 0.5 for label in labels]
    with mock.patch.object(tempfile, "tempdir", os.getcwd()):
        estimator = getattr(tlm_jax, class_name)(minutes).fit([row["text"] for row in rows], labels)
    estimator._files |= markers_without_scratch(estimator._files)
    Path(name).write_bytes(pickle.dumps(estimator))


def make_folders():
    for name, command in JOBS.data_steps.items():
        jobs.run(CHECKOUT, *command, f"--out={name}")
        run_until(before_the_last_manifest, *command, f"--out=unfinished_{name}")
    with pretend(jobs.STEP_SECONDS, report=True):
        for name, arguments in JOBS.fits.items():
            jobs.run(CHECKOUT, "fit", *arguments, f"--workdir={name}")
        for name, (twin, phase) in JOBS.killed_fits.items():
            run_until(PHASES[phase](name), "fit", *JOBS.fits[twin], f"--workdir={name}")
        for name, (class_name, minutes) in JOBS.estimators.items():
            pickle_estimator(name, class_name, minutes)
    for name, flags in JOBS.runs.items():
        jobs.run(CHECKOUT, "main", *flags, f"--workdir={name}")
    for name, (twin, stage, steps) in JOBS.stopped.items():
        run_until(in_stage(stage, steps), "main", *JOBS.runs[twin], f"--workdir={name}")
    run_until(in_stage("finetune", 6, nth_run=3), "sweep", *JOBS.sweep, "--workdir=sweep")


def evaluation(run, task):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        jobs.run(CHECKOUT, "evaluate", f"--run={run}", f"--task={task}", "--json")
    report = json.loads(printed.getvalue())
    return {key: report[key] for key in ("split", "examples", "scores")}


def finished_sweep():
    jobs.run(CHECKOUT, "sweep", *JOBS.sweep, "--workdir=sweep")
    paths = sorted(Path("sweep").glob("runs/*/*/dev_predictions.jsonl"))
    return {str(path.parent): support.read_jsonl(path)[:2] for path in paths}


def pack(folder):
    """Writes the archive, with no path or user of this machine in it."""
    for name, data in markers_without_scratch(support.contents(folder)).items():
        Path(folder, name).write_bytes(data)
    for path in folder.rglob("*"):
        assert path.is_dir() or bytes(folder) not in path.read_bytes(), path

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(f"{OUT}.tar.xz", "w:xz", preset=9) as archive:
        archive.add(folder, ".", filter=anonymous)


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    write_inputs()
    with configs_without_scratch():
        make_folders()
    pack(Path.cwd())
    facts = {
        "predictions": {run: tlm_jax.load(run).predict(x) for run, x in JOBS.models.items()},
        "evaluations": {run: evaluation(run, task) for run, task in JOBS.own_tasks.items()},
        "estimates": {
            name: jobs.estimates(pickle.loads(Path(name).read_bytes())) for name in JOBS.estimators
        },
        "sweep": finished_sweep(),
    }
    lines = (f"{json.dumps(k)}: {json.dumps(v, sort_keys=True)}" for k, v in facts.items())
    Path(f"{OUT}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
