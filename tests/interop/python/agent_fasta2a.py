"""An echo agent on fasta2a. Prints its base URL.

It knows `ask` and `soon`. fasta2a starts a new task for every message, so it continues none.
Its worker does one thing at a time, so only a waiting task can be canceled.
"""

import uuid
from contextlib import asynccontextmanager

from fasta2a import FastA2A, Worker
from fasta2a.broker import InMemoryBroker
from fasta2a.storage import InMemoryStorage
from serving import log_run, serve, work


class Echo(Worker):
    async def run_task(self, params):
        task_id, context_id = params["id"], params["context_id"]
        text = "".join(part.get("text", "") for part in params["message"]["parts"])
        log_run(text)
        if text == "ask":
            question = {"message_id": str(uuid.uuid4()), "role": "agent", "parts": [{"text": "Which colour?"}]}
            await self.storage.update_task(task_id, "input-required", new_messages=[question])
            await self.publish_status(task_id, context_id, "input-required", question)
            return

        await self.storage.update_task(task_id, "working")
        await self.publish_status(task_id, context_id, "working")
        await work(text)
        artifacts = self.build_artifacts(text)
        await self.publish_artifact(task_id, context_id, artifacts[0])
        await self.storage.update_task(task_id, "completed", new_artifacts=artifacts)

    async def cancel_task(self, params):
        await self.storage.update_task(params["id"], "canceled")

    def build_message_history(self, history):
        return history

    def build_artifacts(self, result):
        return [{"artifact_id": "echo", "parts": [{"text": result}]}]


def build_app(port):
    storage, broker = InMemoryStorage(), InMemoryBroker()

    @asynccontextmanager
    async def lifespan(app):
        async with app.task_manager, Echo(broker, storage).run():
            yield

    # The default URL, but for the port.
    return FastA2A(storage=storage, broker=broker, url=f"http://localhost:{port}", lifespan=lifespan)


if __name__ == "__main__":
    serve(build_app)
