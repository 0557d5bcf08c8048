import json
import os
import subprocess
from pathlib import Path

import pytest

RECORDINGS = Path(__file__).parent / "recordings"


@pytest.fixture(scope="session")
def agent_url():
    """The URL of a gateway that replays the agent, or with A2A_CACHE_MODE=record records it."""
    upstream = os.environ.get("AGENT_URL", "http://localhost:9999")
    command = ["a2a-cache", "gateway", "--json", "--quiet", "--listen", "127.0.0.1:0"]
    command += ["--upstream", upstream, "--url", f"dir://{RECORDINGS}"]
    environment = {"A2A_CACHE_MODE": "replay", **os.environ}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as gateway:
        yield json.loads(gateway.stdout.readline())["url"]
        gateway.terminate()
