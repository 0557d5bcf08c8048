"""What the callers share: they carry out the orders of `caller.rs`, one from each line of input."""

import asyncio
import json
import os
import sys

import httpx

URL = os.environ.get("AGENT_URL")
TIMEOUT_SECONDS = 45


def http_client():
    headers = {"Authorization": f"Bearer {os.environ['AGENT_TOKEN']}"}
    return httpx.AsyncClient(headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False)


def obey(connect):
    """An order names a method of the caller that `connect` makes, which returns JSON."""

    async def main():
        caller = await connect(*sys.argv[1:])
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, arguments = json.loads(line)
            order = getattr(caller, name)(*arguments)
            try:
                outcome = await asyncio.wait_for(order, TIMEOUT_SECONDS)
            except Exception as error:
                outcome = {"raised": f"{type(error).__name__}: {error}"}
            print(json.dumps(outcome), flush=True)

    asyncio.run(main())
