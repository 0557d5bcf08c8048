// An echo agent on version 1 of the JavaScript SDK, over JSON-RPC and HTTP+JSON.
import { randomUUID } from "node:crypto";
import { AgentCard, Message, Part, TaskStatus } from "a2a-sdk-1";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "a2a-sdk-1/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler, restHandler } from "a2a-sdk-1/server/express";
import { Echo, commonCard, serve } from "./common.mjs";

const message = (ids, text) => ({ ...ids, messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });

const status = (ids, state, text) =>
  TaskStatus.fromJSON({
    state: `TASK_STATE_${state.toUpperCase().replace("-", "_")}`,
    message: text && message(ids, text),
    timestamp: new Date().toISOString(),
  });

const echo = new Echo({
  textOf: ({ content }) => (content?.$case === "text" ? content.value : undefined),
  textPart: (text) => Part.fromJSON({ text }),
  reply: (contextId, text) => AgentEvent.message(Message.fromJSON(message({ contextId }, text))),
  submitted: (ids, { history }) =>
    AgentEvent.task({
      id: ids.taskId,
      contextId: ids.contextId,
      status: status(ids, "submitted"),
      artifacts: [],
      history,
    }),
  status: (ids, state, text) => AgentEvent.statusUpdate({ ...ids, status: status(ids, state, text) }),
  artifact: (ids, artifact, chunk) =>
    AgentEvent.artifactUpdate({ ...ids, ...chunk, artifact: { name: "", description: "", ...artifact } }),
});

await serve((app, base) => {
  const card = AgentCard.fromJSON({
    ...commonCard,
    name: "js-1",
    supportedInterfaces: [
      { url: `${base}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" },
      { url: `${base}/rest`, protocolBinding: "HTTP+JSON", protocolVersion: "1.0" },
    ],
  });
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), echo);
  const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/rpc", jsonRpcHandler(options));
  app.use("/rest", restHandler(options));
});
