"""An echo agent on Google's ADK, with no model. Prints its base URL.

It knows `ask`, `slow`, `soon` and `boom`. ADK exports telemetry only if it is given an exporter.
"""

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import BaseAgent
from google.adk.events import Event
from google.genai.types import Content, FunctionCall, Part
from serving import log_run, serve, work


class Echo(BaseAgent):
    async def _run_async_impl(self, context):
        def event(*parts, **fields):
            content = Content(role="model", parts=list(parts))
            return Event(invocation_id=context.invocation_id, author=self.name, content=content, **fields)

        text = "".join(part.text or "" for part in context.user_content.parts)
        log_run(text)
        if text == "boom":
            raise RuntimeError("boom")
        if text == "ask":
            # In ADK, a question is a call of a long-running tool.
            call = FunctionCall(id="question", name="ask_user", args={})
            yield event(Part(text="Which colour?"), Part(function_call=call), long_running_tool_ids={call.id})
            return

        await work(text)
        yield event(Part(text="I should repeat it.", thought=True), Part(text=text))


if __name__ == "__main__":
    serve(lambda port: to_a2a(Echo(name="echo", description="Echoes what it is sent."), port=port))
