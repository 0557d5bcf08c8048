// An echo agent on version 0.3 of the JavaScript SDK, over JSON-RPC.
import { randomUUID } from "node:crypto";
import { DefaultRequestHandler, InMemoryTaskStore } from "a2a-sdk-0.3/server";
import { UserBuilder, agentCardHandler, jsonRpcHandler } from "a2a-sdk-0.3/server/express";
import { Echo, commonCard, serve } from "./common.mjs";

const textPart = (text) => ({ kind: "text", text });

const message = (ids, text) => ({
  kind: "message",
  ...ids,
  messageId: randomUUID(),
  role: "agent",
  parts: [textPart(text)],
});

const status = (ids, state, text) => ({
  state,
  message: text && message(ids, text),
  timestamp: new Date().toISOString(),
});

const echo = new Echo({
  textOf: (part) => (part.kind === "text" ? part.text : undefined),
  textPart,
  reply: (contextId, text) => message({ contextId }, text),
  submitted: (ids, { history }) => ({
    kind: "task",
    id: ids.taskId,
    contextId: ids.contextId,
    status: status(ids, "submitted"),
    history,
  }),
  status: (ids, state, text) => ({
    kind: "status-update",
    ...ids,
    status: status(ids, state, text),
    final: state !== "working",
  }),
  artifact: (ids, artifact, chunk) => ({ kind: "artifact-update", ...ids, ...chunk, artifact }),
});

await serve((app, base) => {
  const card = {
    ...commonCard,
    name: "js-0.3",
    protocolVersion: "0.3.0",
    url: `${base}/rpc`,
    preferredTransport: "JSONRPC",
  };
  const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), echo);
  app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
  app.use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }));
});
