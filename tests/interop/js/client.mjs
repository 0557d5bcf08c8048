// Checks two replicas of one agent with the client of version 1 of the JavaScript SDK.
// It sends the "default" way, with `sendMessage`, or the "other", with a stream.
// Exits 0 if every assertion holds.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { ListTasksRequest, SendMessageRequest, TaskState } from "a2a-sdk-1";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "a2a-sdk-1/client";
import { TaskNotFoundError } from "a2a-sdk-1/errors";

const TIMEOUT_MS = 60_000;

const TRANSPORTS = new Map([
  ["JSONRPC", JsonRpcTransportFactory],
  ["HTTP+JSON", RestTransportFactory],
]);

function openConnection(Transport, url, token, extraHeaders = {}) {
  const fetchImpl = (input, init) => {
    const headers = new Headers(init?.headers);
    headers.set("Authorization", `Bearer ${token}`);
    for (const [name, value] of Object.entries(extraHeaders)) headers.set(name, value);
    return fetch(input, { ...init, headers });
  };
  // With a single transport, the factory cannot fall back to the other binding.
  return new ClientFactory({ transports: [new Transport({ fetchImpl })] }).createFromUrl(url);
}

/** Distinct words that no other call returns, so that no earlier answer can match. */
function words(count) {
  const stem = randomUUID().slice(-12);
  return Array.from({ length: count }, (_, index) => `${stem}-${index}`).join(" ");
}

async function collect(events) {
  const payloads = [];
  for await (const { payload } of events) payloads.push(payload);
  return payloads;
}

const request = (text, { taskId, returnImmediately, messageId = randomUUID() } = {}) =>
  SendMessageRequest.fromJSON({
    message: { messageId, taskId, role: "ROLE_USER", parts: [{ text }] },
    configuration: returnImmediately && { returnImmediately },
  });

/** The task that a streamed send ends with: the stored one, with the updates' metadata. */
async function sendStreaming(client, text, options) {
  const events = client.sendMessageStream(request(text, options));
  const { payload: first } = (await events.next()).value;
  assert.equal(first.$case, "task");
  if (options?.returnImmediately) {
    await events.return();
    return first.value;
  }
  const updates = await collect(events);
  assert.ok(updates.every(({ $case }) => $case !== "task"));
  const task = await get(client, first.value.id);
  return { ...task, metadata: Object.assign({}, task.metadata, ...updates.map(({ value }) => value.metadata)) };
}

const WAYS = new Map([
  ["default", (client, text, options) => client.sendMessage(request(text, options))],
  ["other", sendStreaming],
]);

const send = (...args) => WAYS.get(way)(...args);
const isHit = (task) => task.metadata?.["a2a-cache"]?.hit === true;
const stream = (client, text) => collect(client.sendMessageStream(request(text)));
const subscribe = (client, id) => collect(client.resubscribeTask({ id }));
const get = (client, id) => client.getTask({ id });
const cancel = (client, id) => client.cancelTask({ id });

async function listIds(client) {
  const { tasks } = await client.listTasks(ListTasksRequest.fromJSON({}));
  return tasks.map(({ id }) => id);
}

const artifactText = ({ parts }) => parts.map(({ content }) => content.value).join("");
const textOf = (task) => task.artifacts.map(artifactText).join("");

const chunksOf = (events) =>
  events.filter(({ $case }) => $case === "artifactUpdate").map(({ value }) => artifactText(value.artifact));

function assertState(taskOrUpdate, state) {
  assert.equal(TaskState[taskOrUpdate.status?.state], `TASK_STATE_${state}`);
}

function assertCompleted(task, text) {
  assertState(task, "COMPLETED");
  assert.equal(textOf(task), text);
}

/** The task comes first, its text so far and the later chunks make up `text`, and it completes. */
function assertStreamed(events, text) {
  assert.equal(events[0]?.$case, "task");
  assert.equal(textOf(events[0].value) + chunksOf(events).join(""), text);
  assert.equal(events.at(-1).$case, "statusUpdate");
  assertState(events.at(-1).value, "COMPLETED");
}

async function replicas(connect, urlA, urlB) {
  const token = randomUUID();
  const a = await connect(urlA, token);
  const b = await connect(urlB, token);

  // A task finished on one replica can be read on the other.
  let text = words(3);
  const finished = await send(a, text);
  assertCompleted(finished, text);
  assertCompleted(await get(b, finished.id), text);
  assert.deepEqual(await listIds(b), [finished.id]);

  // A stream carries every chunk, in order.
  text = words(5);
  let events = await stream(a, text);
  assertStreamed(events, text);
  const chunks = chunksOf(events).map((chunk) => chunk.trim());
  assert.deepEqual(chunks, text.split(" "));

  // A task that waits for input continues on the other replica.
  const asked = await send(a, " ");
  assertState(asked, "INPUT_REQUIRED");
  text = words(3);
  const answered = await send(b, text, { taskId: asked.id });
  assert.equal(answered.id, asked.id);
  assertCompleted(answered, text);

  // A subscriber on the other replica misses no word, and sees none twice.
  text = words(30);
  let running = await send(a, text, { returnImmediately: true });
  events = await subscribe(b, running.id);
  assertStreamed(events, text);
  assert.equal(events[0].value.id, running.id);

  // Either replica can cancel.
  running = await send(a, words(200), { returnImmediately: true });
  assertState(await cancel(b, running.id), "CANCELED");
  assertState(await get(a, running.id), "CANCELED");

  // A resent message starts no second task.
  text = words(3);
  const messageId = randomUUID();
  const first = await send(a, text, { messageId });
  const second = await send(b, text, { messageId });
  assertCompleted(first, text);
  assert.equal(second.id, first.id);

  // Another caller sees none of this.
  const stranger = await connect(urlB, randomUUID());
  await assert.rejects(get(stranger, finished.id), TaskNotFoundError);
  assert.deepEqual(await listIds(stranger), []);
}

async function cache(connect, urlA, urlB) {
  const token = randomUUID();
  const text = words(3);
  const pair = [await connect(urlA, token), await connect(urlB, token)];

  // Ten requests are one run and nine hits, each a task of its own.
  const tasks = [];
  for (let index = 0; index < 10; index++) tasks.push(await send(pair[index % 2], text));
  assert.deepEqual(tasks.map(isHit), [false, ...Array(9).fill(true)]);
  assert.equal(new Set(tasks.map(({ id }) => id)).size, 10);
  for (const { id } of tasks) assertCompleted(await get(pair[0], id), text);

  // Another caller gets a run of its own.
  assert.equal(isHit(await send(await connect(urlB, randomUUID()), text)), false);
}

async function directives(connect, url) {
  const token = randomUUID();
  const text = words(3);
  const hits = [];
  for (const directive of ["max-age=600", "no-store", "no-cache", "max-age=600"]) {
    hits.push(isHit(await send(await connect(url, token, { "A2A-Cache-Control": directive }), text)));
  }
  assert.deepEqual(hits, [false, false, false, true]);
}

const SCENARIOS = new Map([
  ["replicas", replicas],
  ["cache", cache],
  ["directives", directives],
]);

const [name, way, binding, ...urls] = process.argv.slice(2);
if (!SCENARIOS.has(name) || !WAYS.has(way) || !TRANSPORTS.has(binding) || urls.length !== 2) {
  const choices = (table) => `{${[...table.keys()].join(",")}}`;
  console.error(`usage: client.mjs ${choices(SCENARIOS)} ${choices(WAYS)} ${choices(TRANSPORTS)} URL_A URL_B`);
  process.exit(2);
}
setTimeout(() => assert.fail(`${name} took more than ${TIMEOUT_MS} ms`), TIMEOUT_MS).unref();
await SCENARIOS.get(name)((...args) => openConnection(TRANSPORTS.get(binding), ...args), ...urls);
