"""Opens the port, and runs an application on it until a signal says to stop."""

import signal
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from tlm_jax.errors import TlmError

# Without a bound, a client that never reads its answer would keep the process alive.
_SHUTDOWN_SECONDS = 60


def listen(host: str, port: int) -> socket.socket:
    """Returns a listening socket. Port 0 takes any free one."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "That is not a host's name"
        raise TlmError(
            f"Cannot listen on port {port} of {host!r}: {cause.partition(' (')[0]}. "
            "Choose another --port or --host."
        ) from error
    # Connections inherit this. Without it, an answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(app: FastAPI, listener: socket.socket, on_ready: Callable[[str], None]) -> None:
    """Serves until SIGTERM or SIGINT, and returns once the requests in flight are answered.

    `on_ready` is given the server's URL.
    """
    config = uvicorn.Config(
        app,
        access_log=False,  # a client may have put a text in the URL
        log_level="warning",
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    config.load()
    server = uvicorn.Server(config)
    # After its shutdown, uvicorn raises the signal again for the handler that it found. With the
    # default one, the process would die of the signal and not exit with 0.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, server.handle_exit)
    host, port = listener.getsockname()[:2]
    on_ready(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    server.run([listener])
