"""The callers of `comparison.rs` that run on version 1 of the Python SDK, each at its defaults.

Each asks the agent at `url` a question, in a new conversation. It returns the `text` that its user is
given as the answer, beside all else that the user can read.
"""

import asyncio
from uuid import uuid4

import httpx
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import GetTaskRequest, Message, Part, Role, SendMessageRequest, TaskState
from agent_framework.a2a import A2AAgent
from fasta2a.client import A2AClient
from google.adk.agents.remote_a2a_agent import AGENT_CARD_WELL_KNOWN_PATH, RemoteA2aAgent
from google.adk.runners import InMemoryRunner
from google.genai.types import UserContent
from google.protobuf.json_format import MessageToDict
from orders import obey

POLL_SECONDS = 0.05


def text_of(parts):
    return "".join(part.get("text", "") for part in parts)


def answer_in(task):
    """The text of a task's artifacts, or else of the agent's messages."""
    said = [message for message in task.get("history", []) if message["role"] in ("agent", "ROLE_AGENT")]
    return "".join(text_of(holder["parts"]) for holder in task.get("artifacts") or said)


def joined(chunks):
    """The text of a stream's one artifact."""
    text = ""
    for chunk in chunks:
        text = (text if chunk.get("append") else "") + text_of(chunk["artifact"]["parts"])
    return text


def each(events, kind):
    return [event[kind] for event in events if kind in event]


async def sdk_send(url, question, config):
    """The events of a send, and its task once that has ended."""
    message = Message(message_id=uuid4().hex, role=Role.ROLE_USER, parts=[Part(text=question)])
    async with await create_client(url, config) as client:
        events = [event async for event in client.send_message(SendMessageRequest(message=message))]
        request = GetTaskRequest(id=events[0].task.id or events[0].status_update.task_id)
        under_way = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
        while (task := await client.get_task(request)).status.state in under_way:
            await asyncio.sleep(POLL_SECONDS)
    return [MessageToDict(event) for event in events], MessageToDict(task)


async def maf_agent(url):
    async with httpx.AsyncClient() as http:
        return A2AAgent(agent_card=await A2ACardResolver(http, url).get_agent_card())


def maf_update(update):
    return {**update.to_dict(), "raw": MessageToDict(update.raw_representation)}


def maf_response(response):
    raw = [MessageToDict(event) for event in response.raw_representation or []]
    return {"text": response.text, "response": response.to_dict(), "raw": raw}


def fasta2a_message(question):
    return {"message_id": uuid4().hex, "role": "user", "parts": [{"text": question}]}


async def fasta2a_task(client, task_id):
    while (task := (await client.get_task(task_id))["result"])["status"]["state"] in ("submitted", "working"):
        await asyncio.sleep(POLL_SECONDS)
    return task


class Readers:
    @classmethod
    async def connect(cls):
        return cls()

    async def sdk_blocking(self, url, question):
        [reply], task = await sdk_send(url, question, ClientConfig(streaming=False))
        return {"text": answer_in(reply["task"]), "reply": reply, "task": task}

    async def sdk_streamed(self, url, question):
        events, task = await sdk_send(url, question, ClientConfig())
        messages = each(each(each(events, "statusUpdate"), "status"), "message")
        text = joined(each(events, "artifactUpdate")) or "".join(text_of(message["parts"]) for message in messages)
        return {"text": text or answer_in(events[0].get("task", {})), "events": events, "task": task}

    async def maf_without_card(self, url, question):
        """Given only a URL, it reads no card, assumes A2A 1.0, and never opens a stream."""
        async with A2AAgent(url=url) as agent:
            return maf_response(await agent.run(question))

    async def maf_blocking(self, url, question):
        async with await maf_agent(url) as agent:
            return maf_response(await agent.run(question))

    async def maf_streamed(self, url, question):
        async with await maf_agent(url) as agent:
            stream = agent.run(question, stream=True)
            updates = [maf_update(update) async for update in stream]
            return {**maf_response(await stream.get_final_response()), "updates": updates}

    async def adk(self, url, question):
        agent = RemoteA2aAgent(name="remote", agent_card=url + AGENT_CARD_WELL_KNOWN_PATH)
        runner = InMemoryRunner(agent)
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="alice")
        run = runner.run_async(user_id="alice", session_id=session.id, new_message=UserContent(question))
        events = [event async for event in run]
        await agent.cleanup()
        if errors := [event.error_message for event in events if event.error_message]:
            raise RuntimeError(errors)
        parts = [part for event in events if event.content for part in event.content.parts]
        # ADK shows a working agent's messages as thoughts, even if the agent says nothing else.
        text = "".join(part.text for part in [part for part in parts if not part.thought] or parts)
        return {"text": text, "events": [event.model_dump(mode="json", exclude_none=True) for event in events]}

    async def fasta2a_polling(self, url, question):
        """fasta2a answers a send at once, so its user polls the task."""
        client = A2AClient(url)
        async with client.http_client:
            reply = await client.send_message(fasta2a_message(question))
            if "error" in reply:
                raise RuntimeError(reply["error"])
            task = await fasta2a_task(client, reply["result"]["task"]["id"])
        return {"text": answer_in(task), "task": task}

    async def fasta2a_streamed(self, url, question):
        client = A2AClient(url)
        async with client.http_client:
            events = [event["result"] async for event in client.stream_message(fasta2a_message(question))]
            if not events:
                raise RuntimeError("the stream has no events")
            task = await fasta2a_task(client, events[0]["task"]["id"])
        return {"text": joined(each(events, "artifact_update")), "events": events, "task": task}


if __name__ == "__main__":
    obey(Readers.connect)
