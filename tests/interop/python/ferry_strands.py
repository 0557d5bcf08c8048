"""An agent on Strands. Prints its base URL."""

import ferry
from serving import serve
from strands import Agent, models
from strands.multiagent.a2a import A2AServer


class Model(models.Model):
    def get_config(self):
        return {}

    def update_config(self, **_):
        raise NotImplementedError

    def structured_output(self, *_, **__):
        raise NotImplementedError

    async def stream(self, *_, **__):
        yield {"messageStart": {"role": "assistant"}}
        async for chunk in ferry.chunks():
            yield {"contentBlockDelta": {"delta": {"text": chunk}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}


def build_agent(_context_id):
    # The default handler prints each answer, and nobody reads this process's output after the URL.
    return Agent(Model(), name=ferry.NAME, description=ferry.DESCRIPTION, callback_handler=None)


if __name__ == "__main__":
    serve(lambda port: A2AServer(agent_factory=build_agent, port=port).to_starlette_app())
