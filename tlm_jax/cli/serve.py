"""Answers requests for predictions over HTTP, until it gets SIGTERM or Ctrl-C.

    tlm serve MODEL --port 8000
    curl localhost:8000/predict -d '{"text": "My card has not come."}'

It prints its address once it is ready. The page /docs at that address describes the API.
"""

import signal
import sys
from argparse import Namespace

import tlm_jax
from tlm_jax.cli import console, parsing
from tlm_jax.errors import TlmError, import_extra
from tlm_jax.model.serving.limits import Limits
from tlm_jax.network.runtime import allocator


def add_flags(parser: parsing.Parser) -> None:
    parser.usage = "%(prog)s MODEL [flags]"
    parser.add_argument("model", metavar="MODEL", help="A RUN, or a folder from export-onnx.")
    parser.flag("host", "The address to listen on. 0.0.0.0 is every one.", default="127.0.0.1")
    parser.flag("port", "0 takes any free port.", type=int, default=8000)
    parser.flag("max_bytes", "The largest body of a request.", type=int, default=Limits.max_bytes)
    parser.flag("max_texts", "The most texts in a request.", type=int, default=Limits.max_texts)


def run(flags: Namespace) -> None:
    allocator.keep_freed_memory()
    if not 0 <= flags.port <= 65535:
        raise TlmError(f"--port must be from 0 to 65535, not {flags.port}.")
    for name in ("max_bytes", "max_texts"):
        if getattr(flags, name) < 1:
            raise TlmError(f"--{name} must be at least 1, not {getattr(flags, name)}.")
    # While the model loads there is no request to finish. The server then takes the signal over.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    for package in ("fastapi", "uvicorn"):
        import_extra(package, "serve", "Serving")
    from tlm_jax.model.serving import api, server

    # The port comes first, so that one that is taken is reported without a wait for the model.
    with server.listen(flags.host, flags.port) as listener:
        model = tlm_jax.load(flags.model)
        model.predict([("Warm up.", "Warm up.") if model.paired else "Warm up."])
        app = api.make_app(model, Limits(max_bytes=flags.max_bytes, max_texts=flags.max_texts))
        server.serve(app, listener, lambda address: console.show(f"Serving on {address}"))
