"""An agent on Strands at its defaults, whose fake model repeats all that it was shown. Prints its base URL."""

import ferry_strands
from serving import log_run, serve
from strands import Agent
from strands.multiagent.a2a import A2AServer


class Model(ferry_strands.Model):
    async def stream(self, messages, *_, **__):
        shown = [block["text"] for message in messages for block in message["content"] if "text" in block]
        log_run(shown[-1])
        yield {"messageStart": {"role": "assistant"}}
        for chunk in ["I saw ", f"<{' '.join(shown)}>"]:
            yield {"contentBlockDelta": {"delta": {"text": chunk}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn"}}


def build_agent(_context_id):
    return Agent(Model(), name="parrot", description="Repeats.", callback_handler=None)


if __name__ == "__main__":
    serve(lambda port: A2AServer(agent_factory=build_agent, port=port).to_starlette_app())
