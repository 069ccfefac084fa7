"""The words that a sentence model was trained to find before every text, such as e5's `query: `.

A prompt is the first step of the tokenizer, so records, runs and exports all carry it.
"""

import re

import orjson
from tokenizers import Tokenizer

from tlm_jax.read import model_files
from tlm_jax.records.vocabulary import Vocabulary
from tlm_jax.store import storage

_OPTIONS_FILE = "config_sentence_transformers.json"
_FOR_CLASSES = ("classification", "Classification")
# Only their model cards state it. They ask for this one for any use but retrieving passages.
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")
_E5_PROMPT = "query: "


def stated_by(source: str) -> str:
    """Returns the model's default prompt, or else its prompt for classification, if it has one."""
    if path := model_files.model_file(source, _OPTIONS_FILE):
        with storage.expecting_keys(f"The {_OPTIONS_FILE} of {source}"):
            options = storage.read_json(path)
            prompts = options.get("prompts") or {}
            for name in (options.get("default_prompt_name"), *_FOR_CLASSES):
                if prompts.get(name):
                    return prompts[name]
    name = source.partition("@")[0].rstrip("/").rpartition("/")[2]
    is_e5 = _E5.fullmatch(name) and model_files.model_file(source, "modules.json")
    return _E5_PROMPT if is_e5 else ""


def _steps(stages: dict) -> list[dict]:
    normalizer = stages["normalizer"] or {"normalizers": []}
    return normalizer.get("normalizers", [normalizer])


def _prompt_of(steps: list[dict]) -> str:
    return steps[0].get("prepend", "") if steps else ""


def of(tokens: Vocabulary) -> str:
    """Returns the prompt that a tokenizer adds, if any."""
    return _prompt_of(_steps(orjson.loads(tokens.tokenizer.to_str())))


def added(tokens: Vocabulary, prompt: str) -> Vocabulary:
    """Returns a tokenizer that puts `prompt` before each text, in place of any that it had."""
    if not prompt:
        return tokens
    stages = orjson.loads(tokens.tokenizer.to_str())
    steps = _steps(stages)
    if _prompt_of(steps):
        steps = steps[1:]
    first = {"type": "Prepend", "prepend": prompt}
    stages["normalizer"] = {"type": "Sequence", "normalizers": [first, *steps]}
    return Vocabulary(Tokenizer.from_str(orjson.dumps(stages).decode()))
