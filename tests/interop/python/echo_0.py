"""The echo of `agent.py`, in the types that versions 0.2 and 0.3 of the Python SDK share."""

from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentSkill, Part, TextPart
from a2a.utils import new_agent_text_message, new_task
from serving import log_run, work


def text_parts(text):
    return [Part(root=TextPart(text=text))]


class Echo(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input()
        log_run(text)
        # A follow-up is echoed whatever it says.
        command = None if context.current_task else text

        if command == "boom":
            raise RuntimeError("boom")
        if command == "msg":
            await event_queue.enqueue_event(new_agent_text_message("direct reply", context.context_id))
            return

        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if command == "ask":
            await updater.requires_input(updater.new_agent_message(text_parts("Which colour?")), final=True)
            return

        await updater.start_work()
        await work(command)

        words = text.split()
        for index, word in enumerate(words):
            await updater.add_artifact(
                text_parts(word), "echo", append=index > 0, last_chunk=index == len(words) - 1
            )
        if others := [part for part in context.message.parts if part.root.kind != "text"]:
            await updater.add_artifact(others, "parts", last_chunk=True)
        await updater.complete(updater.new_agent_message(text_parts("Done.")))

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def handler():
    return DefaultRequestHandler(Echo(), InMemoryTaskStore())


def card(url, **fields):
    return AgentCard(
        name="python",
        description="Echoes what it is sent.",
        version="1.0.0",
        url=url,
        capabilities=AgentCapabilities(streaming=True),
        default_input_modes=["*/*"],
        default_output_modes=["*/*"],
        skills=[AgentSkill(id="echo", name="Echo", description="Repeats a message.", tags=["echo"])],
        **fields,
    )
