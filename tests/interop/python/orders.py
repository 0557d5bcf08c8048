"""What the callers share: they carry out the orders of `gateway.rs`, one from each line of input."""

import asyncio
import json
import os
import sys

import httpx

URL = os.environ["AGENT_URL"]
TIMEOUT_SECONDS = 45


def http_client():
    headers = {"Authorization": f"Bearer {os.environ['AGENT_TOKEN']}"}
    return httpx.AsyncClient(headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False)


def obey(connect):
    """An order names a method of the caller that `connect` makes, which returns a task as JSON."""

    async def main():
        caller = await connect(*sys.argv[1:])
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, arguments = json.loads(line)
            task = await asyncio.wait_for(getattr(caller, name)(*arguments), TIMEOUT_SECONDS)
            print(json.dumps(task), flush=True)

    asyncio.run(main())
