import json

import pytest

from tlm_jax.records import prompts, vocabulary
from tlm_jax.records.word_cache import WordCache

TOKENS = vocabulary.train(["query: a ship", "query: the ship", "the task: a"], 100)


def test_a_prompt_gives_the_ids_of_the_text_with_those_words_before_it():
    tokens = prompts.added(prompts.added(TOKENS, "task: "), "Query: ")
    assert (prompts.of(TOKENS), prompts.of(tokens)) == (
        "",
        "Query: ",
    ) and tokens.hash != TOKENS.hash
    assert WordCache(tokens).encode(["A ship"]) == TOKENS.encode(["Query: A ship"])
    assert tokens.encode([("a", "the")]) == TOKENS.encode([("query: a", "query: the")])


@pytest.mark.parametrize(
    ("name", "options", "wanted"),
    [
        ("e5-small-v2", {}, "query: "),
        ("multilingual-e5-large-instruct", {}, ""),
        ("mine", {"prompts": {"query": "Search for: "}, "default_prompt_name": None}, ""),
        ("mine", {"prompts": {"classification": "c: ", "query": "q: "}}, "c: "),
        (
            "mine",
            {"prompts": {"classification": "c: ", "x": "x: "}, "default_prompt_name": "x"},
            "x: ",
        ),
    ],
)
def test_the_prompt_that_a_model_states(tmp_path, name, options, wanted):
    (folder := tmp_path / name).mkdir()
    (folder / "modules.json").write_text("[]")
    (folder / "config_sentence_transformers.json").write_text(json.dumps(options))
    assert prompts.stated_by(str(folder)) == wanted
