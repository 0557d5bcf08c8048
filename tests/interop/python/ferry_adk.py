"""An agent on Google's ADK. Prints its base URL."""

import ferry
from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.genai.types import GenerateContentResponseUsageMetadata, ModelContent
from serving import serve

USAGE = GenerateContentResponseUsageMetadata(prompt_token_count=7, candidates_token_count=3, total_token_count=10)


class Model(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        text = ""
        async for chunk in ferry.chunks():
            text += chunk
            if stream:
                yield LlmResponse(content=ModelContent(chunk), partial=True)
        yield LlmResponse(content=ModelContent(text), usage_metadata=USAGE)


if __name__ == "__main__":
    agent = LlmAgent(name=ferry.NAME, description=ferry.DESCRIPTION, model=Model(model="fake"))
    serve(lambda port: to_a2a(agent, port=port), host="localhost")
