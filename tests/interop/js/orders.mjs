// What the callers share: they carry out the orders of `gateway.rs`, one from each line of input.
import assert from "node:assert/strict";
import { createInterface } from "node:readline";

const TIMEOUT_MS = 45_000;

export const url = process.env.AGENT_URL;

export function fetchImpl(input, init) {
  const headers = new Headers(init?.headers);
  headers.set("Authorization", `Bearer ${process.env.AGENT_TOKEN}`);
  return fetch(input, { ...init, headers });
}

/** Puts a stream's events, as JSON, together into a task. The SDKs leave that to their user. */
export function assemble(events) {
  let result = {};
  for (const { task, statusUpdate, artifactUpdate } of events) {
    if (task) result = task;
    else if (artifactUpdate) (result.artifacts ??= []).push(artifactUpdate.artifact);
    else {
      const { taskId: id, status, metadata } = statusUpdate;
      result = { ...result, id, status, metadata: { ...result.metadata, ...metadata } };
    }
  }
  return result;
}

/** An order names a method of `caller`, which returns a task as JSON. */
export async function obey(caller) {
  for await (const line of createInterface({ input: process.stdin })) {
    const [name, args] = JSON.parse(line);
    const timer = setTimeout(() => assert.fail(`${line} took more than ${TIMEOUT_MS} ms`), TIMEOUT_MS);
    console.log(JSON.stringify(await caller[name](...args)));
    clearTimeout(timer);
  }
}
