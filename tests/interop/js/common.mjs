// What the agents on both SDK versions share: their behaviour, their card and their HTTP server.
import { Console } from "node:console";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";

// The SDKs log to the console, and stdout is reserved for the base URL.
globalThis.console = new Console(process.stderr);

const DELAYS = new Map([
  ["slow", 60_000],
  ["soon", 700],
]);

/**
 * The first text part picks the behaviour: `msg`, `ask`, `slow`, `soon`, `boom`, or else an echo.
 * `dialect` reads and writes parts, and builds events, in the shapes of one SDK version.
 */
export class Echo {
  #dialect;
  // Unfinished tasks by id. The SDKs give `cancelTask` no context id, and don't stop `execute`.
  #open = new Map();

  constructor(dialect) {
    this.#dialect = dialect;
  }

  async execute({ taskId, contextId, task, userMessage }, bus) {
    const { textOf, textPart, reply, submitted, status, artifact } = this.#dialect;
    const ids = { taskId, contextId };
    const text = userMessage.parts.map(textOf).find((text) => text !== undefined) ?? "";
    // Tests count these lines.
    console.error(`running ${JSON.stringify(text)}`);
    // A follow-up is echoed whatever it says.
    const command = task ? undefined : text;

    if (command === "boom") throw new Error("boom");
    if (command === "msg") {
      bus.publish(reply(contextId, "direct reply"));
      return;
    }

    const cancel = new AbortController();
    this.#open.set(taskId, { ids, cancel });
    bus.publish(submitted(ids, task ?? { history: [userMessage] }));
    if (command === "ask") {
      bus.publish(status(ids, "input-required", "Which colour?"));
      return;
    }

    bus.publish(status(ids, "working"));
    if (DELAYS.has(command)) {
      await Promise.race([sleep(DELAYS.get(command)), once(cancel.signal, "abort")]);
      if (cancel.signal.aborted) return;
    }

    const words = text.match(/\S+/g) ?? [];
    for (const [index, word] of words.entries()) {
      const chunk = { append: index > 0, lastChunk: index === words.length - 1 };
      bus.publish(artifact(ids, { artifactId: "echo", parts: [textPart(word)] }, chunk));
    }
    const parts = userMessage.parts.filter((part) => textOf(part) === undefined);
    if (parts.length > 0) {
      bus.publish(artifact(ids, { artifactId: "parts", parts }, { append: false, lastChunk: true }));
    }
    this.#open.delete(taskId);
    bus.publish(status(ids, "completed", "Done."));
  }

  async cancelTask(taskId, bus) {
    const open = this.#open.get(taskId);
    if (!open) return;
    this.#open.delete(taskId);
    bus.publish(this.#dialect.status(open.ids, "canceled"));
    open.cancel.abort();
  }
}

export const commonCard = {
  description: "Echoes what it is sent.",
  version: "1.0.0",
  capabilities: { streaming: true },
  defaultInputModes: ["*/*"],
  defaultOutputModes: ["*/*"],
  skills: [{ id: "echo", name: "Echo", description: "Repeats a message.", tags: ["echo"] }],
};

/** Listens on a free port, lets `mount(app, base)` add the routes, and prints the base URL. */
export async function serve(mount) {
  const app = express();
  app.use(["/rpc", "/rest"], (request, response, next) => {
    if (request.get("authorization") === "Bearer interop-token") next();
    else response.set("WWW-Authenticate", "Bearer").sendStatus(401);
  });
  const server = app.listen(0, "127.0.0.1");
  await once(server, "listening");
  const base = `http://127.0.0.1:${server.address().port}`;
  mount(app, base);
  process.stdout.write(`${base}\n`);
}
