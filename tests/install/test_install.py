"""A wheel and a git URL, installed as a user does: on Python 3.12, with no pins, far from here."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request

import pytest

import tlm_jax
from tests import support
from tests.pretending import pretend


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the working tree as it is now."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("tlm_jax", "configs", "tools"):
        shutil.copytree(support.ROOT / name, copy / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(support.ROOT / name, copy)
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        subprocess.run(["git", *arguments], cwd=copy, check=True)
    return copy


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The `bin` folder of an empty environment."""
    folder = tmp_path_factory.mktemp("python")
    python = shutil.which("python3.12")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        assert shutil.which("micromamba"), "These tests need python3.12, or micromamba to fetch it."
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", folder / "base"]
        subprocess.run([*create, "python=3.12"], check=True)
        python = folder / "base/bin/python"
    subprocess.run([python, "-m", "venv", folder / "env"], check=True)
    return folder / "env/bin"


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_a_fresh_install_is_ready_and_trains(repository, programs, corpus, task, tmp_path, form):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "JAX_NUM"))}

    def run(program, *arguments):
        command = [programs / program, *map(str, arguments)]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    source = f"tlm-jax @ git+file://{repository}"
    if form == "wheel":
        run("pip", "wheel", "-q", "--no-deps", repository)
        source = next(tmp_path.glob("*.whl"))
    run("pip", "uninstall", "-qy", "tlm-jax")
    run("pip", "install", "-q", "--no-compile", source)
    home = run("python", "-c", "import tlm_jax; print(tlm_jax.__file__)")
    assert home.startswith(str(programs.parent))
    assert "600 passages" in run("tlm", "build-index", "--corpus", corpus, "--out", "index")
    main = ["python", "-m", "tlm_jax.main"] if form == "wheel" else ["tlm", "train"]
    flags = support.flags({"index": "index", "task.path": task})
    assert "macro_f1" in run(*main, "--config", "demo", *flags)
    if form == "wheel":
        assert json.loads(run("tlm", "check", "--json"))["ok"]


def test_the_install_for_serving_has_no_jax_and_answers(repository, programs, task, tmp_path):
    with pretend():
        tlm_jax.fit(task, minutes=0.2, workdir=tmp_path / "run")
    tlm_jax.export_onnx(tmp_path / "run", model := tmp_path / "model")
    subprocess.run([programs / "python", "-m", "venv", tmp_path / "env"], check=True)
    pip, tlm = tmp_path / "env/bin/pip", tmp_path / "env/bin/tlm"
    options = {"cwd": tmp_path, "text": True}
    options["env"] = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    for arguments in (["-r", support.ROOT / "requirements-serve.txt"], ["--no-deps", repository]):
        subprocess.run([pip, "install", "-q", "--no-compile", *arguments], check=True, **options)
    assert not list(tmp_path.glob("env/lib/*/site-packages/jax"))

    (tmp_path / "texts.csv").write_bytes("id,text\n1,Crème and soup.\n".encode("cp1252"))
    row = subprocess.check_output([tlm, "predict", "--run", model, "--input=texts.csv"], **options)
    assert json.loads(row)["label"] == "food"
    command = [tlm, "serve", model, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as server:
        try:
            address = server.stdout.readline().split()[-1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            answer = json.load(direct.open(f"{address}/predict", b'{"text": "Ship and tide."}'))
        finally:
            server.terminate()
    assert answer["predictions"][0]["label"] == "sea" and server.returncode == 0


def test_the_lowest_allowed_versions_install_together_and_run_the_demos_job(repository, tmp_path):
    project = tomllib.loads((repository / "pyproject.toml").read_text())["project"]
    lowest = [re.sub(r">=(\d[\w.]*)(,<[\d.]+)?", r"==\1", line) for line in project["dependencies"]]
    assert all("==" in line.partition(";")[0] for line in lowest), "each needs a lower bound"
    (tmp_path / "lowest.txt").write_text("\n".join(lowest))
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "JAX_NUM"))}

    def run(program, *arguments):
        command = [tmp_path / "env/bin" / program, *map(str, arguments)]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run("pip", "install", "-q", "--no-compile", "-c", "lowest.txt", f"{repository}[demo]")
    assert run("python", "-c", "import numpy; print(numpy.__version__)") == "2.2.0\n"
    short = "--config.joint.steps=30", "--config.finetune.steps=30", "--config.blend=true"
    run("python", "-m", "tlm_jax.main", "--config", "demo", "--workdir", "run", *short)
    assert json.loads((tmp_path / "run/results.json").read_text())["test"] > 70
    assert (tmp_path / "run/report.html").exists()
