"""A wheel and a git URL, installed as a user does: on Python 3.12, with no pins, far from here."""

import json
import os
import shutil
import subprocess

import pytest

from tests import support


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
