"""Conversations with the agent in `tests/interop/python/remembering_adk.py`, through the fixture in `conftest.py`."""

import asyncio
from uuid import uuid4

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.types import GetTaskRequest, Message, Part, Role, SendMessageRequest, TaskState


async def say(client, text, **ids):
    """Sends a message, and returns its task."""
    message = Message(message_id=uuid4().hex, role=Role.ROLE_USER, parts=[Part(text=text)], **ids)
    async for event in client.send_message(SendMessageRequest(message=message)):
        if event.HasField("task"):
            task_id = event.task.id
        elif event.HasField("status_update"):
            task_id = event.status_update.task_id
    return await client.get_task(GetTaskRequest(id=task_id))


@pytest.mark.parametrize("streaming", [True, False])
@pytest.mark.parametrize("colour", ["red", "blue"])
def test_the_agent_remembers_a_colour_across_a_question(agent_url, colour, streaming):
    async def talk():
        async with httpx.AsyncClient(timeout=60, trust_env=False) as http:
            client = await create_client(agent_url, ClientConfig(httpx_client=http, streaming=streaming))
            first = await say(client, f"my colour is {colour}")
            asked = await say(client, "book a seat", context_id=first.context_id)
            assert asked.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
            return await say(client, "by the window", context_id=asked.context_id, task_id=asked.id)

    booked = asyncio.run(talk())
    answer = booked.artifacts[-1].parts[-1].text
    assert booked.status.state == TaskState.TASK_STATE_COMPLETED
    assert f"my colour is {colour}" in answer and "by the window" in answer
