"""The fake model behind each framework's agent. `comparison.rs` knows its answer."""

import asyncio
import itertools

from serving import log_run

NAME = "ferry"
DESCRIPTION = "Knows when the ferry leaves."

runs = itertools.count(1)


async def chunks():
    """Each answer has the number of its run, so a hit shows which run it repeats."""
    run = next(runs)
    log_run(run)
    for chunk in ["The ferry ", "leaves at nine, ", f"says run {run}."]:
        await asyncio.sleep(0.01)
        yield chunk


async def answer():
    return "".join([chunk async for chunk in chunks()])
