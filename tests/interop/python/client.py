"""Checks two replicas of one agent with the Python SDK's client. Exits 0 if every assertion holds.

Usage: client.py SCENARIO WAY BINDING URL_A URL_B, where BINDING is JSONRPC or HTTP+JSON, and WAY is
"default" for the client as it comes, which streams, or "other" for one that does not.
"""

import argparse
import asyncio
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from uuid import uuid4

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Message,
    Part,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskState,
)
from a2a.utils.errors import TaskNotFoundError

TIMEOUT_SECONDS = 60


@dataclass
class Connection:
    """The SDK chooses between a unary and a streaming send per client, not per call."""

    default: Client
    sender: Client


async def open_connection(stack, way, binding, url, token, headers=None):
    headers = {"Authorization": f"Bearer {token}", **(headers or {})}
    http = httpx.AsyncClient(headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False)
    await stack.enter_async_context(http)
    card = await A2ACardResolver(http, url).get_agent_card()
    config = partial(ClientConfig, httpx_client=http, supported_protocol_bindings=[binding])
    default = ClientFactory(config()).create(card)
    other = ClientFactory(config(streaming=False)).create(card)
    return Connection(default, sender=default if way == "default" else other)


def random_id():
    return uuid4().hex


def words(count):
    """Distinct words that no other call returns, so that no earlier answer can match."""
    stem = random_id()[:12]
    return " ".join(f"{stem}-{index}" for index in range(count))


def request(text, task_id=None, return_immediately=False, message_id=None):
    return SendMessageRequest(
        message=Message(
            message_id=message_id or random_id(),
            task_id=task_id,
            role=Role.ROLE_USER,
            parts=[Part(text=text)],
        ),
        configuration=SendMessageConfiguration(return_immediately=True) if return_immediately else None,
    )


async def send(client, text, task_id=None, return_immediately=False, message_id=None):
    """The task that a send ends with. After a stream, that is the stored one with the updates' metadata."""
    replies = client.sender.send_message(request(text, task_id, return_immediately, message_id))
    async with aclosing(replies):
        first = await anext(replies)
        assert_equal(first.WhichOneof("payload"), "task")
        updates = [] if return_immediately else [reply async for reply in replies]
    if not updates:
        return first.task
    task = await get(client, first.task.id)
    for update in updates:
        assert_equal(update.HasField("task"), False)
        task.metadata.MergeFrom(update.status_update.metadata)
    return task


async def stream(client, text):
    return [event async for event in client.default.send_message(request(text))]


async def subscribe(client, task_id):
    return [event async for event in client.default.subscribe(SubscribeToTaskRequest(id=task_id))]


async def get(client, task_id):
    return await client.default.get_task(GetTaskRequest(id=task_id))


async def cancel(client, task_id):
    return await client.default.cancel_task(CancelTaskRequest(id=task_id))


async def list_ids(client):
    return [task.id for task in (await client.default.list_tasks(ListTasksRequest())).tasks]


def text_of(task):
    return "".join(part.text for artifact in task.artifacts for part in artifact.parts)


def chunks_of(events):
    artifacts = [event.artifact_update.artifact for event in events if event.HasField("artifact_update")]
    return ["".join(part.text for part in artifact.parts) for artifact in artifacts]


def assert_equal(actual, expected):
    if actual != expected:
        raise AssertionError(f"expected {expected!r}, got {actual!r}")


def assert_state(task_or_update, state):
    assert_equal(TaskState.Name(task_or_update.status.state), f"TASK_STATE_{state}")


def assert_completed(task, text):
    assert_state(task, "COMPLETED")
    assert_equal(text_of(task), text)


def assert_streamed(events, text):
    """The task comes first, its text so far and the later chunks make up `text`, and it completes."""
    assert_equal([event.WhichOneof("payload") for event in events[:1]], ["task"])
    assert_equal(text_of(events[0].task) + "".join(chunks_of(events)), text)
    assert_equal(events[-1].WhichOneof("payload"), "status_update")
    assert_state(events[-1].status_update, "COMPLETED")


async def replicas(connect, url_a, url_b):
    token = random_id()
    a, b = await connect(url_a, token), await connect(url_b, token)

    # A task finished on one replica can be read on the other.
    text = words(3)
    finished = await send(a, text)
    assert_completed(finished, text)
    assert_completed(await get(b, finished.id), text)
    assert_equal(await list_ids(b), [finished.id])

    # A stream carries every chunk, in order.
    text = words(5)
    events = await stream(a, text)
    assert_streamed(events, text)
    assert_equal([chunk.strip() for chunk in chunks_of(events)], text.split())

    # A task that waits for input continues on the other replica.
    asked = await send(a, " ")
    assert_state(asked, "INPUT_REQUIRED")
    text = words(3)
    answered = await send(b, text, task_id=asked.id)
    assert_equal(answered.id, asked.id)
    assert_completed(answered, text)

    # A subscriber on the other replica misses no word, and sees none twice.
    text = words(30)
    running = await send(a, text, return_immediately=True)
    events = await subscribe(b, running.id)
    assert_streamed(events, text)
    assert_equal(events[0].task.id, running.id)

    # Either replica can cancel.
    running = await send(a, words(200), return_immediately=True)
    assert_state(await cancel(b, running.id), "CANCELED")
    assert_state(await get(a, running.id), "CANCELED")

    # A resent message starts no second task.
    text, message_id = words(3), random_id()
    first = await send(a, text, message_id=message_id)
    second = await send(b, text, message_id=message_id)
    assert_completed(first, text)
    assert_equal(second.id, first.id)

    # Another caller sees none of this.
    stranger = await connect(url_b, random_id())
    try:
        await get(stranger, finished.id)
    except TaskNotFoundError:
        pass
    else:
        raise AssertionError("another caller read the task")
    assert_equal(await list_ids(stranger), [])


async def cache(connect, url_a, url_b):
    token, text = random_id(), words(3)
    pair = [await connect(url_a, token), await connect(url_b, token)]

    # Ten requests are one run and nine hits, each a task of its own.
    tasks = [await send(pair[index % 2], text) for index in range(10)]
    assert_equal(["a2a-cache" in task.metadata for task in tasks], [False] + [True] * 9)
    assert_equal(len({task.id for task in tasks}), 10)
    for task in tasks:
        assert_completed(await get(pair[0], task.id), text)

    # Another caller gets a run of its own.
    stranger = await connect(url_b, random_id())
    assert_equal("a2a-cache" in (await send(stranger, text)).metadata, False)


async def directives(connect, url, _):
    token, text = random_id(), words(3)
    for directive, is_hit in [("max-age=600", False), ("no-store", False), ("no-cache", False), ("max-age=600", True)]:
        client = await connect(url, token, {"A2A-Cache-Control": directive})
        assert_equal("a2a-cache" in (await send(client, text)).metadata, is_hit)


SCENARIOS = {"replicas": replicas, "cache": cache, "directives": directives}


async def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("scenario", choices=SCENARIOS)
    parser.add_argument("way", choices=["default", "other"])
    parser.add_argument("binding", choices=["JSONRPC", "HTTP+JSON"])
    parser.add_argument("url_a")
    parser.add_argument("url_b")
    args = parser.parse_args()
    async with AsyncExitStack() as stack:
        connect = partial(open_connection, stack, args.way, args.binding)
        scenario = SCENARIOS[args.scenario](connect, args.url_a, args.url_b)
        await asyncio.wait_for(scenario, TIMEOUT_SECONDS)


if __name__ == "__main__":
    asyncio.run(main())
