import inspect
import subprocess
import sys
from collections.abc import Iterable

import pandas as pd
import pytest
from ml_collections import ConfigDict

import tlm_jax
from tlm_jax.config import arguments
from tlm_jax.jobs.data_steps import PathOrPaths

FUNCTIONS = [name for name in tlm_jax.__all__ if name.islower() and name != "default_config"]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_wrong_argument_of_every_public_function_is_named(name):
    function = getattr(tlm_jax, name)
    parameters = inspect.signature(function).parameters.values()
    required = {
        p.name: tlm_jax.default_config() if p.name == "config" else "nowhere"
        for p in parameters
        if p.default is p.empty and p.kind != p.VAR_KEYWORD
    }
    for parameter in parameters:
        if parameter.kind != parameter.VAR_KEYWORD:
            for wrong in (object(), [object()], {1: 2}):
                with pytest.raises(tlm_jax.TlmError, match=f"^{parameter.name} must be"):
                    function(**required | {parameter.name: wrong})
    with pytest.raises(tlm_jax.TlmError, match="colour"):
        function(**required, colour="red")
    with pytest.raises(tlm_jax.TlmError, match=next(iter(required))):
        function()


@arguments.checked
def echo(
    paths: PathOrPaths = "",
    count: int = 0,
    texts: Iterable[str] | None = None,
    config: ConfigDict | None = None,
):
    return {"paths": paths, "count": count, "texts": texts, "config": config}


def test_a_number_may_be_given_as_text_and_a_path_arrives_as_text(tmp_path):
    assert echo(count="50")["count"] == 50
    assert echo(tmp_path)["paths"] == str(tmp_path)
    assert echo((tmp_path, "gs://a/b"))["paths"] == [str(tmp_path), "gs://a/b"]


@pytest.mark.parametrize("count", [None, 1.5, "many"])
def test_a_wrong_value_is_shown_with_what_is_wanted(count):
    with pytest.raises(tlm_jax.TlmError, match=f"^count must be a whole number, not {count!r}"):
        echo(count=count)


def test_texts_and_a_config_arrive_as_the_objects_that_were_given():
    lazy, config = iter(["a", "b"]), ConfigDict({"seed": 1})
    for texts in lazy, pd.Series(["a"]), ("a", None):
        assert echo(texts=texts)["texts"] is texts
    assert list(lazy) == ["a", "b"]
    assert echo(config=config)["config"] is config


def test_pydantic_is_not_imported_before_a_call():
    code = "import sys, tlm_jax; tlm_jax.build_index; sys.exit('pydantic' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
