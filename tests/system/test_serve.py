"""Tests the server: in this process with a fake model, and as real processes on loopback."""

import asyncio
import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

import tlm_jax
from tests import support
from tlm_jax.model.model import Model
from tlm_jax.model.serving import api
from tlm_jax.model.serving.batching import Batcher
from tlm_jax.model.serving.limits import Limits

SECRET = "card 4111 1111"


class Fake:
    """Labels each text with itself. A call lasts until `free` is set, and fails on "poison"."""

    marks_spans = False
    check_suits = Model.check_suits

    def __init__(self, **attributes):
        self.labels = ("a", "b")
        self.kind = "classification"
        self.paired = self.may_take_pairs = False
        self.scores = {}
        vars(self).update(attributes)
        self.calls = []
        self.free = threading.Event()
        self.free.set()

    def predict(self, texts, *, top_k=None, min_confidence=None):
        self.calls.append((texts, top_k, min_confidence))
        assert self.free.wait(20)
        if any("poison" in text for text in texts):
            raise ValueError(f"cannot read {texts}")
        return [{"label": text, "probabilities": {}} for text in texts]


def client_of(model, **limits):
    transport = httpx2.ASGITransport(api.make_app(model, Limits(**limits)))
    return httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1")


def ask(model, limits=None, method="POST", path="/predict", **request):
    return asyncio.run(client_of(model, **limits or {}).request(method, path, **request))


def ask_while_busy(model, bodies, **limits):
    """Returns the responses to bodies that all arrive during the model's first call."""

    async def scene():
        client = client_of(model, **limits)
        model.free.clear()
        tasks = []
        for body in [{"text": "first"}, *bodies]:
            tasks.append(asyncio.create_task(client.post("/predict", json=body)))
            await asyncio.sleep(0.02)
        assert (await client.get("/health")).json() == {"status": "ok"}
        assert not tasks[0].done()
        model.free.set()
        return (await asyncio.gather(*tasks))[1:]

    return asyncio.run(scene())


def labels(response):
    return [row["label"] for row in response.json()["predictions"]]


def test_requests_that_arrive_together_share_a_call_and_get_their_own_rows():
    model = Fake()
    answers = ask_while_busy(model, [{"texts": ["a", "b"]}, {"texts": []}, {"text": "c"}])
    assert list(map(labels, answers)) == [["a", "b"], [], ["c"]]
    assert model.calls[1:] == [(["a", "b", "c"], None, None)]


def test_a_call_has_one_set_of_options_and_a_bounded_size():
    model = Fake()
    bodies = [{"text": "a"}, {"text": "b", "top_k": 1, "min_confidence": 1}]
    ask_while_busy(model, [*bodies, {"text": "c"}, {"text": "d"}], max_texts=2)
    assert model.calls[1:] == [(["a", "c"], None, None), (["b"], 1, 1.0), (["d"], None, None)]


def test_a_lone_request_waits_for_no_timer():
    async def scene():
        asyncio.get_running_loop().call_at = None  # every sleep and timeout goes through it
        return await Batcher(Fake(), Limits()).predict(["a"], {})

    assert asyncio.run(scene()) == [{"label": "a", "probabilities": {}}]


def test_a_cancelled_request_does_not_stop_the_others():
    async def scene():
        batcher = Batcher(Fake(), Limits())
        texts = ("poison", "a", "b")
        tasks = [asyncio.create_task(batcher.predict([text], {})) for text in texts]
        await asyncio.sleep(0)
        tasks[0].cancel()
        tasks[1].cancel()
        return await asyncio.wait_for(tasks[2], 20)

    assert asyncio.run(scene())[0]["label"] == "b"


def test_a_request_that_breaks_the_model_fails_alone_and_is_not_logged(caplog):
    bodies = [{"text": "a"}, {"text": f"poison {SECRET}"}, {"text": "b"}]
    before, broken, after = ask_while_busy(Fake(), bodies)
    assert (labels(before), broken.status_code, labels(after)) == (["a"], 500, ["b"])
    assert "ValueError" in caplog.text and SECRET not in caplog.text + broken.text


def test_a_full_queue_refuses_and_the_waiting_are_still_answered():
    answers = ask_while_busy(Fake(), [{"text": "a"}] * 3, max_waiting=2)
    assert [answer.status_code for answer in answers] == [200, 200, 503]
    assert answers[2].headers["retry-after"] == "1" and "queue is full" in answers[2].text


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not valid JSON"),
        (f'{{"text": "{SECRET}'.encode(), 400, "not valid JSON"),
        (b'{"text": "\xff"}', 400, "UTF-8"),
        (b'{"text": "a", "min_confidence": NaN}', 400, "not valid JSON"),
        pytest.param(b"[" * 100_000, 400, "not valid JSON", id="deep"),
        ({"text": SECRET + "\ud83d"}, 400, "surrogate"),
        ({"texts": ["\ude00" + SECRET]}, 400, "surrogate"),
        ([SECRET], 422, "must be a JSON object"),
        ({}, 422, "Give text or texts."),
        ({"text": SECRET, "texts": []}, 422, "not both"),
        ({"text": 1}, 422, "text must be a string"),
        ({"text": [SECRET] * 3}, 422, "a list of two strings"),
        ({"texts": SECRET}, 422, "texts must be a list"),
        ({"texts": [SECRET, None]}, 422, "texts[1]"),
        ({"texts": [SECRET], "text_pair": SECRET}, 422, "text_pair needs text"),
        ({"text": SECRET, "text_pair": SECRET}, 422, "takes single texts"),
        ({"text": SECRET, "topk": 1}, 422, "unknown field topk"),
        ({SECRET: 1}, 422, "unknown field."),
        *[({"text": SECRET, "top_k": k}, 422, "top_k must be") for k in (0, 1.5, True, "1")],
        ({"text": SECRET, "min_confidence": 2}, 422, "from 0 to 1"),
        ({"texts": [SECRET] * 1025}, 413, "1,025 texts, and the limit is 1,024"),
        ({"text": SECRET * 80_000}, 413, "1,048,576 bytes"),
    ],
)
def test_a_bad_request_is_told_why_without_its_text_and_never_reaches_the_model(
    body, status, cause
):
    model = Fake()
    response = ask(model, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == status and cause in response.json()["detail"]
    assert "4111" not in response.text and not model.calls


def test_a_body_may_be_exactly_as_large_as_the_limit():
    body = b'{"text": "a"}'
    assert ask(Fake(), {"max_bytes": len(body)}, content=body).status_code == 200
    assert ask(Fake(), {"max_bytes": len(body) - 1}, content=body).status_code == 413


def test_a_body_that_stalls_is_given_up():
    async def stalled():
        yield b"{"
        await asyncio.sleep(20)

    assert ask(Fake(), {"body_seconds": 0.05}, content=stalled()).status_code == 408


def test_a_pair_has_three_spellings_and_a_model_of_pairs_takes_nothing_else():
    model = Fake(paired=True, may_take_pairs=True)
    for body in ({"text": "a", "text_pair": "b"}, {"text": ["a", "b"]}, {"texts": [["a", "b"]]}):
        assert labels(ask(model, json=body)) == [["a", "b"]]
    assert "only pairs" in ask(model, json={"texts": ["a", "b"]}).json()["detail"]
    assert ask(Fake(may_take_pairs=True), json={"texts": ["a", ["a", "b"]]}).status_code == 200


@pytest.mark.parametrize("option", ["top_k", "min_confidence"])
def test_a_regression_refuses_the_options_of_classes(option):
    response = ask(Fake(labels=(), kind="regression"), json={"text": "a", option: 1})
    assert response.status_code == 422 and f"{option} needs classes" in response.text


def test_a_model_without_results_has_no_score():
    assert ask(Fake(), method="GET", path="/model").json()["score"] is None


def test_the_openapi_page_describes_the_body():
    paths = ask(Fake(), method="GET", path="/openapi.json").json()["paths"]
    assert set(paths) == {"/predict", "/health", "/model"}
    schema = paths["/predict"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert set(schema["properties"]) == {
        "text",
        "text_pair",
        "texts",
        "top_k",
        "min_confidence",
        "explain",
    }
    assert "/openapi.json" in ask(Fake(), method="GET", path="/docs").text


# This runs the real command on a slow fake model, which prints a line as each call starts.
SLOW = """
import sys, time, types
import tlm_jax
from tlm_jax.cli import launcher

def predict(texts, **options):
    print("predicting", flush=True)
    time.sleep(1 if "slow" in texts else 0)
    return [{"label": "a", "probabilities": {}} for _ in texts]

model = types.SimpleNamespace(predict=predict, labels=("a",), paired=False, may_take_pairs=False)
model.marks_spans, model.check_suits = False, lambda **options: None
tlm_jax.load = lambda path: model
for name in sys.argv.pop(1).split(","):
    sys.modules[name] = None
launcher.main("serve")
"""


def start_fake(*flags, without="jax,sklearn"):
    return subprocess.Popen(
        [sys.executable, "-c", SLOW, without, "model", "--port", "0", *flags],
        env=os.environ | {"PYTHONPATH": str(support.ROOT)},
        text=True,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )


def port_of(process):
    line = process.stdout.readline()
    ready = re.fullmatch(r"Serving on http://127\.0\.0\.1:(\d+)\n", line)
    assert ready, line or process.stderr.read()
    return int(ready[1])


@contextlib.contextmanager
def ended(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def fake_server():
    with ended(start_fake("--max_bytes", "1000")) as process:
        assert process.stdout.readline() == "predicting\n"  # the warm-up comes before the address
        yield process, port_of(process)


def call(port, path, body=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as link:
        link.request("POST" if body else "GET", path, json.dumps(body) if body else None)
        response = link.getresponse()
        return response.status, json.load(response)


def test_a_run_is_served_with_the_answers_of_predict_and_no_text_is_logged(run):
    model = tlm_jax.load(run)
    texts = [SECRET, "", "the old river 😀"]
    with ended(support.start("serve", run, "--port", "0")) as process:
        port = port_of(process)
        for options in ({}, {"top_k": 1, "min_confidence": 1.0}):
            status, answer = call(port, "/predict", {"texts": texts, **options})
            assert status == 200
            for got, row in zip(
                answer["predictions"], model.predict(texts, **options), strict=True
            ):
                assert got["label"] == row["label"]
                assert got["probabilities"] == pytest.approx(row["probabilities"], abs=1e-5)
        about = call(port, "/model")[1]
        assert (about["kind"], about["labels"]) == (model.kind, list(model.labels))
        assert about["score"]["test"] == model.results["test"]
        assert call(port, "/predict?text=card+4111", {"text": [SECRET]})[0] == 422
        process.terminate()
        assert "4111" not in "".join(support.finish(process))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_and_the_queued_finish(fake_server, number):
    process, port = fake_server
    with ThreadPoolExecutor() as pool:
        running = pool.submit(call, port, "/predict", {"text": "slow"})
        assert process.stdout.readline() == "predicting\n"
        queued = pool.submit(call, port, "/predict", {"text": "slow"})
        time.sleep(0.5)
        process.send_signal(number)
        assert running.result()[0] == queued.result()[0] == 200
    assert support.finish(process)[1] == ""


def test_a_large_body_is_refused_before_it_ends_and_a_lost_client_leaves_no_trace(fake_server):
    process, port = fake_server
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
    with socket.create_connection(("127.0.0.1", port), timeout=10) as link:
        link.sendall(head + b"Content-Length: 100\r\n\r\n{")
    chunks = b"Transfer-Encoding: chunked\r\n\r\n" + (b"100\r\n" + b"x" * 256 + b"\r\n") * 4
    for rest in (b"Content-Length: 1001\r\n\r\n", chunks):
        with socket.create_connection(("127.0.0.1", port), timeout=10) as link:
            link.sendall(head + rest)
            assert link.recv(4096).startswith(b"HTTP/1.1 413")
    # Most clients send the whole body before they read, and they must get the message too.
    assert "1,000 bytes" in call(port, "/predict", {"text": "x" * 5_000_000})[1]["detail"]
    assert call(port, "/predict", {"text": "a"})[0] == 200
    process.terminate()
    assert support.finish(process)[1] == ""


def test_a_taken_port_is_one_line_before_the_model_is_read():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        _, errors = support.command("serve", "absent", "--port", taken.getsockname()[1], status=2)
    assert re.fullmatch(r"error: .*already in use\. Choose another --port.*\n", errors)


@pytest.mark.parametrize(
    ("flags", "without", "cause"),
    [
        ([], "fastapi", "`serve` extra"),
        ([], "uvicorn", "`serve` extra"),
        (["--port", "65536"], "jax", "from 0 to 65535"),
        (["--max_texts", "0"], "jax", "at least 1"),
    ],
)
def test_a_missing_extra_or_a_wrong_flag_is_one_line(flags, without, cause):
    _, errors = support.finish(start_fake(*flags, without=without), status=2)
    assert cause in errors and len(errors.splitlines()) == 1
