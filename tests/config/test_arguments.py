import inspect

import pytest

import tlm_jax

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
            for wrong in (object(), [object()], b"bytes", {1: 2}):
                with pytest.raises(tlm_jax.TlmError, match=f"^{parameter.name} must be"):
                    function(**required | {parameter.name: wrong})
    with pytest.raises(tlm_jax.TlmError, match="colour"):
        function(**required, colour="red")
    with pytest.raises(tlm_jax.TlmError, match=next(iter(required))):
        function()


def test_what_the_first_release_took_is_still_taken(corpus, tmp_path):
    counts = tlm_jax.build_index(
        corpus.glob("*.jsonl"), tmp_path, max_words="50", text_column=None, overwrite=1, threads=1.0
    )
    assert counts["passages"] == 600
