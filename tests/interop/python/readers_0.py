"""The callers of `comparison.rs` that run on version 0.3 of the Python SDK. See `readers_1.py`."""

from a2a.client import ClientConfig, ClientFactory
from a2a.types import TaskQueryParams
from caller_0 import events
from orders import obey
from strands.agent.a2a_agent import A2AAgent


def as_json(model):
    return model and model.model_dump(mode="json", exclude_none=True)


async def sdk_send(url, question, config):
    client = await ClientFactory.connect(url, config)
    read = [{"task": as_json(task), "update": as_json(update)} async for task, update in events(client, question)]
    folded = read[-1]["task"]
    task = as_json(await client.get_task(TaskQueryParams(id=folded["id"])))
    await client.close()
    text = "".join(part["text"] for artifact in folded.get("artifacts", []) for part in artifact["parts"])
    return {"text": text, "events": read, "task": task}


class Readers:
    @classmethod
    async def connect(cls):
        return cls()

    async def sdk_0_3_blocking(self, url, question):
        return await sdk_send(url, question, ClientConfig(streaming=False))

    async def sdk_0_3_streamed(self, url, question):
        return await sdk_send(url, question, ClientConfig())

    async def strands(self, url, question):
        read = []
        async for event in A2AAgent(url).stream_async(question):
            if "result" in event:
                result = event["result"]
            else:
                task, update = event["event"]
                read.append({"task": as_json(task), "update": as_json(update)})
        text = "".join(block["text"] for block in result.message["content"])
        return {"text": text, "result": result.to_dict(), "state": result.state, "events": read}


if __name__ == "__main__":
    obey(Readers.connect)
