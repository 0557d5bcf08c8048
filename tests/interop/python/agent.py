"""An echo agent on the Python SDK, over JSON-RPC and HTTP+JSON. Prints its base URL.

The first text part picks the behaviour: `msg`, `ask`, `slow`, `soon`, `boom`, or else an echo.
"""

import asyncio
import socket

import uvicorn
from a2a.helpers.proto_helpers import new_task, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill, Part, TaskState
from serving import log_run
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        message = context.message
        text = next((part.text for part in message.parts if part.HasField("text")), "")
        log_run(text)
        # A follow-up is echoed whatever it says.
        command = None if context.current_task else text

        if command == "boom":
            raise RuntimeError("boom")
        if command == "msg":
            reply = new_text_message("direct reply", context_id=context.context_id)
            await event_queue.enqueue_event(reply)
            return

        if not context.current_task:
            state = TaskState.TASK_STATE_SUBMITTED
            task = new_task(context.task_id, context.context_id, state, history=[message])
            await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if command == "ask":
            await updater.requires_input(updater.new_agent_message([Part(text="Which colour?")]))
            return

        await updater.start_work()
        # On a cancel, the SDK interrupts this coroutine.
        await asyncio.sleep({"slow": 60, "soon": 0.7}.get(command, 0))

        words = text.split()
        for index, word in enumerate(words):
            await updater.add_artifact(
                [Part(text=word)], "echo", append=index > 0, last_chunk=index == len(words) - 1
            )
        if others := [part for part in message.parts if not part.HasField("text")]:
            await updater.add_artifact(others, "parts", last_chunk=True)
        await updater.complete(updater.new_agent_message([Part(text="Done.")]))

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def card(base):
    return AgentCard(
        name="python",
        description="Echoes what it is sent.",
        version="1.0.0",
        supported_interfaces=[
            AgentInterface(url=base + path, protocol_binding=binding, protocol_version="1.0")
            for path, binding in [("/rpc", "JSONRPC"), ("/rest", "HTTP+JSON")]
        ],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[AgentSkill(id="echo", name="Echo", description="Repeats a message.", tags=["echo"])],
    )


def require_token(app):
    async def guarded(scope, receive, send):
        public = scope["path"] == "/.well-known/agent-card.json"
        if public or Headers(scope=scope).get("authorization") == "Bearer interop-token":
            await app(scope, receive, send)
        else:
            refusal = PlainTextResponse("Unauthorized", 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)

    return guarded


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    base = f"http://127.0.0.1:{listener.getsockname()[1]}"
    agent_card = card(base)
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), agent_card)
    app = Starlette(
        routes=[
            *create_agent_card_routes(agent_card),
            *create_jsonrpc_routes(handler, "/rpc"),
            *create_rest_routes(handler, path_prefix="/rest"),
        ]
    )
    config = uvicorn.Config(require_token(app), lifespan="off", access_log=False, log_level="warning")
    # The socket already listens, so early connections wait in its backlog.
    print(base, flush=True)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
