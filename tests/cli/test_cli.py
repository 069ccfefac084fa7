import importlib

import pytest

from tlm_jax import TlmError
from tlm_jax.cli import parsing


def parser_of(command):
    parser = parsing.Parser(command, None)
    importlib.import_module(f"tlm_jax.cli.{command}").add_flags(parser)
    return parser


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("evaluate", "--task t --run A --run B"),
        ("evaluate", "--run r --task A --task=B"),
        ("predict", "--run r --input A --input B"),
        ("predict", "--run r --text-column A --text_column B"),
        ("select_data", "--out o --index A --index B"),
        ("train", "--config A --config B"),
        ("train", "--config cpu --config.init_from=A --config.init_from B"),
        ("train", "--config cpu --config.index=A --config.index=B"),
        ("train", "--config cpu --config.records=A --config.records=B"),
    ],
)
def test_a_flag_for_one_input_refuses_two(command, line):
    with pytest.raises(TlmError, match="given twice: as 'A' and as 'B'"):
        parser_of(command).read(line.split())


def test_a_task_is_named_in_one_way():
    line = "--config cpu --out o --task A --config.task.path=B"
    with pytest.raises(TlmError, match=r"--task and --config\.task\.path"):
        parser_of("write_records").read(line.split())


def test_flags_for_several_inputs_take_them_all():
    flags = parser_of("fit").read(["t", "--corpus", "A", "--corpus", "B"])
    assert flags.corpus == ["A", "B"]
    line = "--config cpu --config.task.path=A --config.task.path=B"
    assert parser_of("train").read(line.split()).overrides == {"task.path": ["A", "B"]}


@pytest.mark.parametrize("command", ["fit", "evaluate", "predict", "embed", "select_data"])
def test_a_sheet_can_be_named(command):
    needed = {"fit": "t", "evaluate": "--run r --task t", "select_data": "--out o"}
    line = needed.get(command, "--run r --out o") + " --sheet Data"
    assert parsing.task_options(parser_of(command).read(line.split())).sheet == "Data"
