"""Makes the fixtures of a release, with that release's own code:

    git worktree add RELEASE COMMIT
    python tests/releases/make.py RELEASE tests/releases/NAME

`NAME.tar.xz` has the folders, and `NAME.json` the public interface and the results to expect.
"""

import contextlib
import csv
import inspect
import json
import os
import random
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

import jobs

CHECKOUT, OUT = (Path(argument).resolve() for argument in sys.argv[1:])
sys.path.insert(0, str(CHECKOUT))
os.environ.update(JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="1", NO_GCE_CHECK="true")

import tlm_jax  # noqa: E402
from tests import support  # noqa: E402

watchers = []
sys.addaudithook(lambda event, arguments: [watch(event, arguments) for watch in watchers])


def write_inputs():
    support.write_corpus(Path("corpus"), files=2, rows=60)
    support.write_task(Path("topics"))
    with open("tickets.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, ["text", "label"])
        writer.writeheader()
        writer.writerows(support.examples(120, 7))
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


def make_folders():
    for name, command in jobs.DATA_STEPS.items():
        jobs.run(CHECKOUT, *command, f"--out={name}")
        run_until(before_the_last_manifest, *command, f"--out=unfinished_{name}")
    for name, flags in jobs.RUNS.items():
        jobs.run(CHECKOUT, "main", *flags, f"--workdir={name}")
    for name, (twin, stage, steps) in jobs.STOPPED.items():
        run_until(in_stage(stage, steps), "main", *jobs.RUNS[twin], f"--workdir={name}")
    run_until(in_stage("finetune", 6, nth_run=3), "sweep", *jobs.SWEEP, "--workdir=sweep")


def finished_sweep():
    jobs.run(CHECKOUT, "sweep", *jobs.SWEEP, "--workdir=sweep")
    paths = sorted(Path("sweep").glob("runs/*/*/dev_predictions.jsonl"))
    return {str(path.parent): support.read_jsonl(path)[:2] for path in paths}


def flags_of(command):
    """Each spelling of each flag, with every set of values that it is known to take."""
    flags = {}
    for action in jobs.parser_of(CHECKOUT, command)._actions:
        values = [[choice] for choice in action.choices or ["1"]]
        if action.nargs == 0:
            values = [[]]
        elif action.nargs == "+":
            values = [["1", "2"]]
        for spelling in set(action.option_strings) - {"-h", "--help"}:
            flags[spelling] = {"values": values, "required": action.required}
    return flags


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, p.default is p.empty] for p in parameters]


def interface():
    from tlm_jax.config import checking

    tools = sorted(path.stem for path in CHECKOUT.glob("tools/[a-z]*.py"))
    functions = {name: getattr(tlm_jax, name) for name in tlm_jax.__all__ if name.islower()}
    for name in ("predict", "stream"):
        functions[f"Classifier.{name}"] = getattr(tlm_jax.Classifier, name)
    return {
        "commands": {command: flags_of(command) for command in ["main", *tools]},
        "names": tlm_jax.__all__,
        "functions": {name: parameters_of(function) for name, function in functions.items()},
        "keys": {
            name: field.metadata.get("choices", [field.default])
            for name, field in checking.KEYS.items()
        },
        "configs": sorted(path.stem for path in CHECKOUT.glob("configs/*.py")),
        "studies": sorted(path.stem for path in CHECKOUT.glob("configs/studies/*.toml")),
    }


def pack(folder):
    """Orbax's marker and a sweep's configs name this machine's paths, and nothing reads those."""
    for path in folder.rglob("*"):
        if path.name in ("commit_success.txt", "config.json"):
            path.write_text(path.read_text().replace(f"{folder}/", ""))
        assert path.is_dir() or bytes(folder) not in path.read_bytes(), path

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(f"{OUT}.tar.xz", "w:xz") as archive:
        archive.add(folder, ".", filter=anonymous)


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    write_inputs()
    make_folders()
    pack(Path.cwd())
    facts = {
        "interface": interface(),
        "predictions": {run: tlm_jax.load(run).predict(x) for run, x in jobs.MODELS.items()},
        "sweep": finished_sweep(),
    }
    lines = (f"{json.dumps(k)}: {json.dumps(v, sort_keys=True)}" for k, v in facts.items())
    Path(f"{OUT}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
