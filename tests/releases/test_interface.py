"""A program that was written against a release keeps working."""

import functools
import inspect

import tlm_jax
from tests.releases import jobs
from tests.support import ROOT
from tlm_jax.config import checking, loading
from tlm_jax.experiments import studies

POSITIONAL = {"fit": ["tickets.csv"]}


def test_every_released_command_takes_every_released_flag(facts):
    for command, flags in facts["interface"]["commands"].items():
        parser = jobs.parser_of(ROOT, command)
        required = [
            word
            for flag, it in flags.items()
            if it["required"]
            for word in (flag, *it["values"][0])
        ] + POSITIONAL.get(command, [])
        for flag, it in flags.items():
            for values in it["values"]:
                try:
                    _, unknown = parser.parse_known_args([*required, flag, *values])
                    assert not unknown, (command, flag)
                except SystemExit as ended:  # `--version` prints and exits
                    assert not ended.code, (command, flag)


def test_every_released_key_takes_its_released_values(facts):
    config = tlm_jax.default_config()
    for key, values in facts["interface"]["keys"].items():
        assert key in checking.flatten(config)
        assert loading.split_overrides([f"--config.{key}=1"])[0].keys() == {key}
        for value in values:
            checking.checked(key, value)


def test_every_released_config_and_study_loads(facts):
    for name in facts["interface"]["configs"]:
        tlm_jax.load_config("paper:ag,small" if name == "paper" else name)
    for name in facts["interface"]["studies"]:
        assert studies.plan("cpu", {}, study=name)


def test_every_released_function_takes_its_released_arguments(facts):
    assert set(facts["interface"]["names"]) <= set(tlm_jax.__all__)
    assert issubclass(tlm_jax.TlmError, Exception)
    for name, parameters in facts["interface"]["functions"].items():
        signature = inspect.signature(functools.reduce(getattr, name.split("."), tlm_jax))
        by_place = [name for name, kind, _ in parameters if kind == "POSITIONAL_OR_KEYWORD"]
        assert list(signature.bind_partial(*by_place).arguments) == by_place
        signature.bind(**{name: None for name, _, _ in parameters})
        signature.bind(**{name: None for name, _, required in parameters if required})
