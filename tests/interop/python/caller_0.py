"""The client of version 0.3 of the Python SDK, for `gateway.rs`. `caller_0.py [BINDING]`"""

from uuid import uuid4

from a2a.client import ClientConfig, ClientFactory
from a2a.types import Message, Part, Role, TaskIdParams, TaskQueryParams, TaskState, TextPart
from orders import URL, http_client, obey


def events(client, text, task_id=None):
    parts = [Part(root=TextPart(text=text))]
    return client.send_message(Message(message_id=uuid4().hex, task_id=task_id, role=Role.user, parts=parts))


def as_json(task):
    return task.model_dump(mode="json", exclude_none=True)


async def last(events):
    return as_json([task async for task, _ in events][-1])


class Caller:
    http_client = staticmethod(http_client)

    @classmethod
    async def connect(cls, *bindings):
        self = cls()
        options = {"httpx_client": self.http_client(), "supported_transports": list(bindings)}
        self.client = await ClientFactory.connect(URL, ClientConfig(**options))
        self.unary = await ClientFactory.connect(URL, ClientConfig(**options, streaming=False))
        return self

    async def send(self, *message):
        return await last(events(self.client, *message))

    async def send_other_way(self, *message):
        return await last(events(self.unary, *message))

    async def start(self, text):
        self.open_stream = events(self.client, text)
        async for task, _ in self.open_stream:
            if task.status.state == TaskState.working:
                return as_json(task)

    async def get(self, task_id):
        return as_json(await self.client.get_task(TaskQueryParams(id=task_id)))

    async def cancel(self, task_id):
        return as_json(await self.client.cancel_task(TaskIdParams(id=task_id)))


if __name__ == "__main__":
    obey(Caller.connect)
