"""The client of version 1 of the Python SDK, for `gateway.rs`. `caller_1.py [BINDING]`"""

import asyncio
from contextlib import suppress
from uuid import uuid4

from a2a.client import ClientConfig, create_client
from a2a.types import CancelTaskRequest, GetTaskRequest, Message, Part, Role, SendMessageRequest, Task, TaskState
from google.protobuf.json_format import MessageToDict
from orders import URL, http_client, obey


async def tasks(client, text, task_id=None, message_id=None):
    """The task after each event. The SDK leaves it to its user to put them together."""
    message = Message(message_id=message_id or uuid4().hex, task_id=task_id, role=Role.ROLE_USER, parts=[Part(text=text)])
    task = Task()
    async for event in client.send_message(SendMessageRequest(message=message)):
        if event.HasField("task"):
            task = event.task
        elif event.HasField("artifact_update"):
            task.artifacts.append(event.artifact_update.artifact)
        else:
            task.id = event.status_update.task_id
            task.status.CopyFrom(event.status_update.status)
            task.metadata.MergeFrom(event.status_update.metadata)
        yield task


async def last(tasks):
    return MessageToDict([task async for task in tasks][-1])


class Caller:
    @classmethod
    async def connect(cls, *bindings):
        self = cls()
        options = {"httpx_client": http_client(), "supported_protocol_bindings": list(bindings)}
        self.client = await create_client(URL, ClientConfig(**options))
        self.unary = await create_client(URL, ClientConfig(**options, streaming=False))
        return self

    async def send(self, *message):
        return await last(tasks(self.client, *message))

    async def send_other_way(self, *message):
        return await last(tasks(self.unary, *message))

    async def give_up_and_retry(self, text):
        """Times out on a blocking send, and sends the same message again, as a stream and then blocking."""
        message = (text, None, uuid4().hex)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.send_other_way(*message), 0.3)
        await self.send(*message)
        return await self.send_other_way(*message)

    async def start(self, text):
        self.open_stream = tasks(self.client, text)
        async for task in self.open_stream:
            if task.status.state == TaskState.TASK_STATE_WORKING:
                return MessageToDict(task)

    async def get(self, task_id):
        return MessageToDict(await self.client.get_task(GetTaskRequest(id=task_id)))

    async def cancel(self, task_id):
        return MessageToDict(await self.client.cancel_task(CancelTaskRequest(id=task_id)))


if __name__ == "__main__":
    obey(Caller.connect)
