"""ADK's `RemoteA2aAgent`, for `gateway.rs`. It can't get or cancel, so the client of its SDK does those."""

import caller_0
import httpx
from google.adk.agents.remote_a2a_agent import AGENT_CARD_WELL_KNOWN_PATH, RemoteA2aAgent
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, Part
from orders import TIMEOUT_SECONDS, URL, obey


class Caller(caller_0.Caller):
    def __init__(self):
        self.runner = InMemoryRunner(RemoteA2aAgent(name="remote", agent_card=URL + AGENT_CARD_WELL_KNOWN_PATH))
        self.sessions = {}

    def http_client(self):
        """Without a credential, like `RemoteA2aAgent`: a hit's task is served only to its owner."""
        return httpx.AsyncClient(timeout=TIMEOUT_SECONDS, trust_env=False)

    async def send(self, text, task_id=None):
        """A new task has a new session. ADK continues the task that waits in an old one."""
        runner = self.runner
        session = self.sessions.get(task_id) or await runner.session_service.create_session(
            app_name=runner.app_name, user_id="alice"
        )
        message = Content(role="user", parts=[Part(text=text)])
        run = runner.run_async(user_id="alice", session_id=session.id, new_message=message)
        events = [event async for event in run]
        assert not any(event.error_message for event in events), events
        task = events[-1].custom_metadata["a2a:response"]
        self.sessions[task["id"]] = session
        return task


if __name__ == "__main__":
    obey(Caller.connect)
