"""One engine of `benchmarks.serving`, in a process that imports only what that engine needs.

    python -P benchmarks/serving_worker.py ENGINE FOLDER

For each line `[texts, batch size]` of its input, it prints the seconds and the probabilities.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

Answers = list[dict[str, float]]
Engine = Callable[[list[str], int], Answers]


def _served(folder: str, probabilities_of: Callable[[Any, dict[str, Any], int], Any]) -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import tokenizers

    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    tokenizer.enable_padding()  # to the longest text. The peer's file pads every one to 128 tokens
    with open(f"{folder}/labels.json", encoding="utf-8") as file:
        labels = json.load(file)
    known = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    fields = {given.name: known[given.name] for given in session.get_inputs()}

    def answer(texts: list[str], size: int) -> Answers:
        answers = []
        for start in range(0, len(texts), size):
            rows = tokenizer.encode_batch_fast(texts[start : start + size])
            inputs = {name: [getattr(row, field) for row in rows] for name, field in fields.items()}
            probabilities = probabilities_of(session, inputs, len(labels))
            answers += [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()]
        return answers

    return answer


def onnx(folder: str) -> Engine:
    return _served(folder, lambda session, inputs, _: session.run(["probabilities"], inputs)[0])


def sentence_model(folder: str) -> Engine:
    """A linear head on the mean of the tokens."""
    import numpy as np

    head_DC = np.random.default_rng(0).normal(size=(384, 1024)).astype(np.float32) / 20

    def probabilities_of(session: Any, inputs: dict[str, Any], classes: int) -> np.ndarray:
        mask_B1L = np.array(inputs["attention_mask"], np.float32)[:, None]
        means_BD = (mask_B1L @ session.run(None, inputs)[0])[:, 0] / mask_B1L.sum(2)
        odds_BC = np.exp(means_BD @ head_DC[:, :classes])
        return odds_BC / odds_BC.sum(1, keepdims=True)

    return _served(folder, probabilities_of)


def predict(folder: str) -> Engine:
    import tlm_jax

    classifier = tlm_jax.load(folder)
    return lambda texts, _: [row["probabilities"] for row in classifier.predict(texts)]


def main() -> None:
    engines = {"onnx": onnx, "predict": predict, "sentence_model": sentence_model}
    engine = engines[sys.argv[1]](sys.argv[2])
    for line in sys.stdin:
        texts, size = json.loads(line)
        start = time.perf_counter()
        order = sorted(range(len(texts)), key=lambda number: len(texts[number]))  # less padding
        answers = dict(zip(order, engine([texts[number] for number in order], size), strict=True))
        seconds = time.perf_counter() - start
        print(json.dumps([seconds, [answers[number] for number in range(len(texts))]]), flush=True)


if __name__ == "__main__":
    main()
