"""An agent on Pydantic AI, served by fasta2a. Prints its base URL."""

import ferry
from fasta2a.pydantic_ai import agent_to_a2a
from pydantic_ai import Agent
from pydantic_ai.models.function import FunctionModel
from serving import serve

if __name__ == "__main__":
    agent = Agent(FunctionModel(stream_function=lambda *_: ferry.chunks()), name=ferry.NAME)
    serve(lambda port: agent_to_a2a(agent, url=f"http://localhost:{port}"), host="localhost")
