"""Help, the version and wrong flags, for every command."""

import importlib
import os
import re
import shlex
import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT
from tlm_jax.cli import launcher

every_command = pytest.mark.parametrize("name", launcher.COMMANDS)


def module_of(name):
    return importlib.import_module(f"tlm_jax.cli.{name.replace('-', '_')}")


@pytest.fixture
def tlm(monkeypatch, capsys):
    """Runs a command line in this process, and returns what it printed."""
    monkeypatch.setattr("tlm_jax.store.progress.show", lambda: None)

    def run(line, status=0):
        monkeypatch.setattr("sys.argv", ["tlm", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            sys.exit(launcher.main() or 0)
        out, errors = capsys.readouterr()
        assert ended.value.code == status, errors
        return out + errors

    return run


@pytest.fixture
def flags_of(tlm, monkeypatch):
    """The flags that a command line hands to its command."""

    def read(line):
        seen = []
        monkeypatch.setattr(module_of(line.split()[0]), "run", seen.append)
        tlm(line)
        return seen[0]

    return read


def python(*arguments, cwd=ROOT):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True)


def test_the_overview_has_a_line_for_each_command_and_each_has_a_tool(tlm):
    listed = re.findall(r"^  (\S+)  +\w", tlm("--help"), re.M)
    tools = {path.stem.replace("_", "-"): path for path in ROOT.glob("tools/[a-z]*.py")}
    assert sorted(listed) == sorted(["train", *tools])
    for name, path in tools.items():
        assert path.read_text() == f'import _checkout\n_checkout.main("{name}")\n'
    assert tlm("") == tlm("--help")


@every_command
def test_help_shows_each_flag_once_and_an_example_that_parses(tlm, flags_of, name):
    text = tlm(f"{name} --help")
    assert text.startswith(f"usage: tlm {name} ")
    shown = re.findall(r"^  (--\w+)", text, re.M)
    assert shown and len(shown) == len(set(shown)) and not re.search(r"--\w+-\w", text)
    example = re.search(rf"^    tlm ({name} .*)", text.replace("\\\n", ""), re.M)
    flags_of(example[1])


def test_help_loads_nothing_heavy_and_the_allocator_comes_before_pyarrow():
    script = """
import contextlib, sys
from tlm_jax.cli import launcher
sys.argv = ["tlm", "--help"]
launcher.main()
assert not {"numpy", "fsspec", "pyarrow", "jax"} & set(sys.modules)
early = ["train", "sweep", "predict", "check"]
for name in early + launcher.COMMANDS:
    with contextlib.suppress(SystemExit):
        launcher.main(name)
    assert "jax" not in sys.modules, name
    if name in early:
        early.remove(name)
        assert "pyarrow" not in sys.modules, name
"""
    assert python("-c", script).count("usage: tlm") == 5 + len(launcher.COMMANDS)


def test_the_version_is_the_checkouts_from_any_folder(tlm, tmp_path):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert tlm("--version") == f"tlm {version}\n"
    assert python(ROOT / "tools/report.py", "--version", cwd=tmp_path) == f"tlm {version}\n"


@every_command
def test_a_misspelling_of_any_flag_gets_its_right_name(tlm, name):
    for flag in re.findall(r"^  (--\w+)", tlm(f"{name} --help"), re.M):
        wrong = flag + flag[-1]
        message = f"error: There is no flag {wrong}. Did you mean {flag}?\n"
        assert tlm(f"{name} {wrong} 1", status=2) == message


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian --config cpu", "There is no command trian. Did you mean train?"),
        ("--verison", "Did you mean --version?"),
        ("xyz", "There is no command xyz. See tlm --help."),
        ("report --run r --xyz", "There is no flag --xyz. See tlm report --help."),
        ("report -run r", "Did you mean --run?"),
        ("report --run my run", "No flag takes run."),
        ("train --config cpu --joint.steps=1", "Did you mean --config.joint.steps?"),
        ("train --config cpu --confg.seed=1", "Did you mean --config.seed?"),
        ("build-index --corpus c --out o --runer direct", "Did you mean --runner?"),
        ("build-index --corpus c --out o --runner direct --max-word=3", "mean --max_words?"),
        ("select-data --out o --num_workers=2", "There is no flag --num_workers."),
    ],
)
def test_a_mistake_gets_one_line(tlm, line, message):
    text = tlm(line, status=2)
    assert message in text and len(text.splitlines()) == 1


def test_beam_gets_its_own_flags(flags_of):
    theirs = ["--max_num_workers=9", "--region", "west", "--labels", "a=b", "--streaming"]
    flags = flags_of(f"build-index --corpus c --out o --runner direct {' '.join(theirs)}")
    assert flags.beam_options == theirs


def test_values_that_look_like_flags_are_values(flags_of):
    assert flags_of("attention --run r --sentence '--so it goes'").sentence == "--so it goes"
    assert flags_of("predict --run r --input - --text-column -1").text_column == "-1"


def test_a_flag_that_is_left_out_does_not_override_what_a_folder_remembers(flags_of):
    flags = flags_of("select_data --index i --task t --out o --top-k 3")
    assert flags.top_k == "3"
    for name in ("method", "queries", "overlap_words", "seed", "engine", "scoring", "kind"):
        assert getattr(flags, name) is None
    assert flags_of("build-index --corpus c --out o").max_words is None
