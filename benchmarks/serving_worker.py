"""One engine of `benchmarks.serving`, in a process that imports only what that engine needs.

    python -P benchmarks/serving_worker.py ENGINE FOLDER

For each line `[texts, batch size]` of its input, it prints the seconds and the probabilities.
"""

import json
import sys
import time
from collections.abc import Callable

Answers = list[dict[str, float]]
Engine = Callable[[list[str], int], Answers]


def onnx(folder: str) -> Engine:
    import onnxruntime
    import tokenizers

    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
    with open(f"{folder}/labels.json", encoding="utf-8") as file:
        labels = json.load(file)
    known = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    fields = {given.name: known[given.name] for given in session.get_inputs()}

    def answer(texts: list[str], size: int) -> Answers:
        answers = []
        for start in range(0, len(texts), size):
            rows = tokenizer.encode_batch_fast(texts[start : start + size])
            inputs = {name: [getattr(row, field) for row in rows] for name, field in fields.items()}
            (probabilities,) = session.run(["probabilities"], inputs)
            answers += [dict(zip(labels, row, strict=True)) for row in probabilities.tolist()]
        return answers

    return answer


def predict(folder: str) -> Engine:
    import tlm_jax

    classifier = tlm_jax.load(folder)
    return lambda texts, _: [row["probabilities"] for row in classifier.predict(texts)]


def pipeline(folder: str) -> Engine:
    import transformers

    model = transformers.pipeline("text-classification", folder, truncation=True, top_k=None)
    return lambda texts, size: [
        {entry["label"]: entry["score"] for entry in row} for row in model(texts, batch_size=size)
    ]


def main() -> None:
    engine = {"onnx": onnx, "predict": predict, "pipeline": pipeline}[sys.argv[1]](sys.argv[2])
    for line in sys.stdin:
        texts, size = json.loads(line)
        start = time.perf_counter()
        order = sorted(range(len(texts)), key=lambda number: len(texts[number]))  # less padding
        answers = dict(zip(order, engine([texts[number] for number in order], size), strict=True))
        seconds = time.perf_counter() - start
        print(json.dumps([seconds, [answers[number] for number in range(len(texts))]]), flush=True)


if __name__ == "__main__":
    main()
