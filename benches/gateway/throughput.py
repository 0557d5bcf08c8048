"""Requests a second through each proxy, under load from wrk."""

import json
import subprocess
import time
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from servers import LITELLM_KEY, Server, compact

ROUNDS, SECONDS, CONNECTIONS = 5, 2, 32


def rpc(method, params):
    return compact({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


QUESTION = "A question. " * 10
SEND = rpc("SendMessage", {"message": {"messageId": "@", "role": "ROLE_USER", "parts": [{"text": QUESTION}]}})
GET = rpc("GetTask", {"id": "@"}).ljust(len(SEND))
# Only LiteLLM checks the key, but every contender gets the same headers.
HEADERS = {"Content-Type": "application/json", "A2A-Version": "1.0", "Authorization": f"Bearer {LITELLM_KEY}"}


@dataclass
class Contender:
    name: str
    server: Server
    body: str = SEND
    path: str = "/"
    headers: dict = field(default_factory=dict)
    hits: bool = False

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server.port}{self.path}"

    def warm_up(self):
        """Fills the cache, and lets LiteLLM import what it needs."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for count in range(20):
            body = self.body.replace("@", f"warm-{count}").encode()
            with opener.open(urllib.request.Request(self.url, body, HEADERS | self.headers), timeout=60) as reply:
                reply.read()

    def run(self):
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "--timeout", "10s"]
        command += ["--script", Path(__file__).with_name("load.lua")]
        for name, value in (HEADERS | self.headers).items():
            command += ["--header", f"{name}: {value}"]
        command += [self.url, "--", self.body, "hit" if self.hits else "miss"]

        cpu_before = self.server.cpu_seconds()
        output = subprocess.run(command, capture_output=True, text=True, check=True)
        cpu = self.server.cpu_seconds() - cpu_before
        self.wait_until_idle()

        result = json.loads(output.stdout.splitlines()[-1])
        if result["failed"] or not result["requests"]:
            raise SystemExit(f"{self.name}: {result['failed']} of {result['requests']} failed. {output.stderr}")
        return Round(result["requests"] / result["seconds"], result["p99_ms"], cpu / result["requests"] * 1e6)

    def wait_until_idle(self):
        """Requests that wrk left behind would take the next contender's processor time."""
        for _ in range(100):
            before = self.server.cpu_seconds()
            time.sleep(0.05)
            if self.server.cpu_seconds() == before:
                return


@dataclass
class Round:
    rate: float
    p99_ms: float
    cpu_us: float


def contenders(servers):
    """nginx is first and LiteLLM last."""
    upstream = servers.upstream().port
    dry_run, stateless = servers.gateway(upstream), servers.gateway(upstream, "--stateless", "--behind-auth")
    return [
        Contender("nginx", servers.nginx(upstream)),
        Contender("gateway, `GetTask`", stateless, body=GET),
        Contender("gateway, `no-store` send", stateless, headers={"A2A-Cache-Control": "no-store"}),
        Contender("gateway, dry run", dry_run),
        Contender("gateway, hit", stateless, hits=True),
        Contender("LiteLLM", servers.litellm(upstream), path="/a2a/bench"),
    ]


def measure(contenders):
    for contender in contenders:
        contender.warm_up()
    results = list(zip(*([contender.run() for contender in contenders] for _ in range(ROUNDS))))

    def ratio(ours, theirs):
        return median(our.rate / their.rate for our, their in zip(ours, theirs))

    rows = [["proxy", "requests a second", "÷ nginx", "÷ LiteLLM", "99th percentile, ms", "CPU µs a request"]]
    for contender, rounds in zip(contenders, results):
        rows.append([
            contender.name,
            f"{median(each.rate for each in rounds):,.0f}",
            f"{ratio(rounds, results[0]):.3f}×",
            f"{ratio(rounds, results[-1]):,.0f}×",
            f"{median(each.p99_ms for each in rounds):,.1f}",
            f"{median(each.cpu_us for each in rounds):,.1f}",
        ])
    return rows
