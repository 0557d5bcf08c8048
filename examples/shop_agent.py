"""A shop that looks orders up and cancels them, and tells the gateway which is which.

    pip install 'a2a-sdk[http-server]' uvicorn
    python shop_agent.py 9000
    a2a-cache gateway --upstream http://127.0.0.1:9000 --stateless --safe-retries

It understands `status 7` and `cancel 7`. `docs/guides/agents-that-change-things.md` explains it.
"""

import asyncio
import socket
import sys

import uvicorn
from a2a.helpers.proto_helpers import new_task
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Part, TaskState
from starlette.applications import Starlette


class Shop(AgentExecutor):
    def __init__(self):
        self.refunds = []

    def handle(self, text):
        """The answer, and the marker that says what it read or changed."""
        match text.split():
            case ["status", order]:
                state = "canceled" if order in self.refunds else "open"
                return f"Order {order} is {state}.", {"tags": [f"order:{order}"]}
            case ["cancel", order]:
                self.refunds.append(order)
                return f"Refund {len(self.refunds)} is on its way.", {"invalidates": [f"order:{order}"]}
            case _:
                return "Say `status 7` or `cancel 7`.", {}

    async def execute(self, context, event_queue):
        text = context.get_user_input()
        print(f"running {text!r}", file=sys.stderr, flush=True)
        state = TaskState.TASK_STATE_SUBMITTED
        await event_queue.enqueue_event(new_task(context.task_id, context.context_id, state, history=[context.message]))
        answer, marker = self.handle(text)
        await asyncio.sleep(0.5)  # In place of a model.
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.add_artifact([Part(text=answer)], metadata={"a2a-cache": marker})
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def main():
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    card = AgentCard(
        name="shop",
        description="Looks orders up, and cancels them.",
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=f"{url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
    )
    handler = DefaultRequestHandler(Shop(), InMemoryTaskStore(), card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])
    print(f"The shop is on {url}", flush=True)
    uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning")).run([listener])


if __name__ == "__main__":
    main()
