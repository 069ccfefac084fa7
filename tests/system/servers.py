"""The servers behind the fixtures. All listen on loopback only."""

import contextlib
import hashlib
import http.server
import json
import re
import socket
import threading
import urllib.parse
from typing import NamedTuple


class Fault(NamedTuple):
    status: int
    is_done_first: bool = False  # the request has its effect, and only the answer is wrong


FAULTS = []  # the emulator's next answers


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _with_generations(handler):
    """Adds the conditional requests that we and TensorStore rely on, which the emulator lacks."""
    from gcp_storage_emulator.exceptions import NotFound

    def handle(request, response, storage):
        query = {key: values[0] for key, values in request.query.items()}
        name = request.params.get("object_id") or query.get("name")
        if query.get("uploadType") == "multipart":
            name = name or request.data["meta"]["name"]
        try:
            stored = storage.get_file_obj(request.params.get("bucket_name"), name)["generation"]
        except NotFound:
            stored = "0"
        if query.get("ifGenerationMatch", stored) != stored:
            response.status = http.HTTPStatus.PRECONDITION_FAILED
        elif query.get("ifGenerationNotMatch") == stored != "0":
            response.status = http.HTTPStatus.NOT_MODIFIED
        else:
            response["x-goog-generation"] = stored
            handler(request, response, storage)

    def handle_or_fail(request, response, storage):
        fault = FAULTS.pop() if FAULTS else None
        if not fault or fault.is_done_first:
            handle(request, response, storage)
        if fault:
            response.status = http.HTTPStatus(fault.status)

    return handle_or_fail


@contextlib.contextmanager
def cloud_storage():
    from gcp_storage_emulator import server as emulator

    emulator.HANDLERS = [
        (route, {method: _with_generations(handler) for method, handler in handlers.items()})
        for route, handlers in emulator.HANDLERS
    ]
    port = free_port()
    server = emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    try:
        yield {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
            "TENSORSTORE_GCS_HTTP_URL": f"http://127.0.0.1:{port}",
            "TENSORSTORE_GCS_HTTP_VERSION": "1.1",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            # With a developer's own credentials, Orbax would ask Google about the bucket.
            "GOOGLE_APPLICATION_CREDENTIALS": "no-such-file",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }
    finally:
        server.stop()


class _Hub(http.server.BaseHTTPRequestHandler):
    """The few routes that `HfFileSystem` uses, over the folder `server.root`."""

    def log_message(self, *_):
        pass

    def _send(self, status, body=b"", headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(body))):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _entry(self, repository, path):
        name = str(path.relative_to(repository))
        if path.is_dir():
            return {"type": "directory", "path": name, "oid": "0" * 40}
        data = path.read_bytes()
        return {
            "type": "file",
            "path": name,
            "size": len(data),
            "oid": hashlib.sha1(data).hexdigest(),
        }

    def do_GET(self):
        url = urllib.parse.urlparse(self.path)
        route = r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/main/?(.*))?"
        match = re.fullmatch(route, urllib.parse.unquote(url.path))
        if not match or not (repository := self.server.root / match[1]).is_dir():
            return self._send(404, {"error": "not found"}, [("X-Error-Code", "RepoNotFound")])
        if match[2] == "paths-info":
            form = urllib.parse.parse_qs(
                self.rfile.read(int(self.headers["Content-Length"])).decode()
            )
            paths = [repository / name for name in form["paths"]]
            return self._send(
                200, [self._entry(repository, path) for path in paths if path.exists()]
            )
        if match[2] in (None, "revision"):
            return self._send(200, {"id": match[1], "sha": "0" * 40})
        path = repository / match[3]
        if match[2] == "tree" and path.is_dir():
            paths = path.rglob("*") if "recursive=true" in url.query.lower() else path.iterdir()
            return self._send(200, [self._entry(repository, path) for path in sorted(paths)])
        if match[2] == "resolve" and path.is_file():
            self.server.fetched.add(path.name)
            span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-"))
            return self._send(206, path.read_bytes()[int(span[1]) : int(span[2] or 2**40) + 1])
        return self._send(404, {"error": "not found"}, [("X-Error-Code", "EntryNotFound")])

    do_POST = do_GET


@contextlib.contextmanager
def hub(root):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as server:
        server.root, server.fetched = root, set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}, server.fetched
        finally:
            server.shutdown()
