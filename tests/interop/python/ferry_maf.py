"""An agent on Microsoft Agent Framework. Prints its base URL. `ferry_maf.py [stream]`

By default its executor answers in a status message. With `stream`, it answers in chunks of an artifact.
"""

import sys

import ferry
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from agent_framework import Agent, BaseChatClient, ChatResponse, ChatResponseUpdate, Content, Message, ResponseStream
from agent_framework.a2a import A2AExecutor
from serving import serve
from starlette.applications import Starlette


class Model(BaseChatClient):
    def _inner_get_response(self, *, stream, **_):
        return ResponseStream(self.updates(), finalizer=ChatResponse.from_updates) if stream else self.whole()

    async def updates(self):
        async for chunk in ferry.chunks():
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(chunk)])

    async def whole(self):
        return ChatResponse(messages=[Message("assistant", [await ferry.answer()])])


def build_app(port):
    card = AgentCard(
        name=ferry.NAME,
        description=ferry.DESCRIPTION,
        version="1.0.0",
        supported_interfaces=[AgentInterface(url=f"http://localhost:{port}/", protocol_binding="JSONRPC")],
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["text"],
        default_output_modes=["text"],
    )
    agent = Agent(client=Model(), name=ferry.NAME)
    executor = A2AExecutor(agent, stream=True) if "stream" in sys.argv else A2AExecutor(agent)
    handler = DefaultRequestHandler(executor, InMemoryTaskStore(), card)
    return Starlette(routes=create_agent_card_routes(card) + create_jsonrpc_routes(handler, "/"))


if __name__ == "__main__":
    serve(build_app, host="localhost")
