"""An agent on ADK at its defaults, whose fake model repeats all that it was shown. Prints its base URL."""

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.tools import LongRunningFunctionTool
from google.genai.types import FunctionCall, ModelContent, Part
from serving import log_run, serve


def ask_user():
    """Asks the user a question."""


class Model(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        shown = [part.text for content in llm_request.contents for part in content.parts if part.text]
        log_run(shown[-1])
        if shown[-1] == "book a seat":
            call = FunctionCall(name="ask_user", args={})
            yield LlmResponse(content=ModelContent([Part(text="Which seat?"), Part(function_call=call)]))
        else:
            yield LlmResponse(content=ModelContent(f"I saw <{' '.join(shown)}>"))


if __name__ == "__main__":
    agent = LlmAgent(name="parrot", model=Model(model="fake"), tools=[LongRunningFunctionTool(ask_user)])
    serve(lambda port: to_a2a(agent, port=port), host="localhost")
