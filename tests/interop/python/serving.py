"""What the agents share: a port, a log of their runs, and the pace of their commands."""

import asyncio
import socket
import sys

import uvicorn


async def work(command):
    """Takes as long as the command asks."""
    await asyncio.sleep({"slow": 60, "soon": 0.7}.get(command, 0))


def log_run(text):
    """Tests count these lines, as they do those of `examples/agent.rs`."""
    print(f"running {text!r}", file=sys.stderr, flush=True)


def serve(build_app, path="", host="127.0.0.1"):
    """Serves `build_app(port)` on a free port, and prints its base URL. `host` is a name of 127.0.0.1."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    config = uvicorn.Config(build_app(port), access_log=False, log_level="warning")
    # The socket already listens, so early connections wait in its backlog.
    print(f"http://{host}:{port}{path}", flush=True)
    uvicorn.Server(config).run([listener])
