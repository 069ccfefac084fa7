"""A wheel and a git URL, installed and run away from the checkout."""

import os
import shutil
import subprocess
import sys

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


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_package_runs_the_tools_and_the_main_job(
    repository, corpus, task, tmp_path, form
):
    def run(*arguments):
        environment = os.environ | {
            "PYTHONPATH": str(tmp_path / "site"),
            "JAX_NUM_CPU_DEVICES": "1",
        }
        arguments = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(arguments, cwd=tmp_path, env=environment, text=True)

    source = f"git+file://{repository}"
    if form == "wheel":
        run("-m", "pip", "wheel", "-q", "--no-deps", repository)
        source = next(tmp_path.glob("*.whl"))
    run("-m", "pip", "install", "-q", "--no-deps", "--target", "site", source)
    assert run("-c", "import tlm_jax; print(tlm_jax.__file__)").startswith(str(tmp_path / "site"))
    assert "600 passages" in run(
        "site/bin/tlm", "build-index", "--corpus", corpus, "--out", "index"
    )
    main = ["-m", "tlm_jax.main"] if form == "wheel" else ["site/bin/tlm", "train"]
    assert "macro_f1" in run(
        *main, "--config", "demo", *support.flags({"index": "index", "task.path": task})
    )
