// The client of version 0.3 of the JavaScript SDK, for `gateway.rs`.
import { randomUUID } from "node:crypto";
import { ClientFactory, JsonRpcTransportFactory } from "a2a-sdk-0.3/client";
import { assemble, fetchImpl, obey, url } from "./orders.mjs";

const FIELDS = { task: "task", "status-update": "statusUpdate", "artifact-update": "artifactUpdate" };

const client = await new ClientFactory({ transports: [new JsonRpcTransportFactory({ fetchImpl })] }).createFromUrl(url);

const request = (text, taskId) => ({
  message: { kind: "message", messageId: randomUUID(), taskId, role: "user", parts: [{ kind: "text", text }] },
});

await obey({
  send: (...message) => client.sendMessage(request(...message)),
  async send_other_way(...message) {
    const events = [];
    for await (const event of client.sendMessageStream(request(...message))) events.push({ [FIELDS[event.kind]]: event });
    return assemble(events);
  },
  start: (text) => client.sendMessage({ ...request(text), configuration: { blocking: false } }),
  get: (id) => client.getTask({ id }),
  cancel: (id) => client.cancelTask({ id }),
});
