// The client of version 1 of the JavaScript SDK, for `gateway.rs`. `caller-1.mjs [BINDING]`
import { randomUUID } from "node:crypto";
import { SendMessageRequest, StreamResponse, Task } from "a2a-sdk-1";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "a2a-sdk-1/client";
import { assemble, fetchImpl, obey, url } from "./orders.mjs";

const Transport = process.argv[2] === "HTTP+JSON" ? RestTransportFactory : JsonRpcTransportFactory;
const client = await new ClientFactory({ transports: [new Transport({ fetchImpl })] }).createFromUrl(url);

const request = (text, taskId, configuration) =>
  SendMessageRequest.fromJSON({
    message: { messageId: randomUUID(), taskId, role: "ROLE_USER", parts: [{ text }] },
    configuration,
  });

await obey({
  send: (...message) => client.sendMessage(request(...message)).then(Task.toJSON),
  async send_other_way(...message) {
    const events = [];
    for await (const event of client.sendMessageStream(request(...message))) events.push(StreamResponse.toJSON(event));
    return assemble(events);
  },
  start: (text) => client.sendMessage(request(text, undefined, { returnImmediately: true })).then(Task.toJSON),
  get: (id) => client.getTask({ id }).then(Task.toJSON),
  cancel: (id) => client.cancelTask({ id }).then(Task.toJSON),
});
