// Usage: everything.ts URL
// Uses each part of @modelcontextprotocol/server-everything, under the policy in everything_test.go.
import assert from "node:assert/strict";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import {
  CallToolResultSchema,
  CreateMessageRequestSchema,
  ElicitRequestSchema,
} from "@modelcontextprotocol/sdk/types.js";

const client = new Client({ name: "agent", version: "1" }, { capabilities: { sampling: {}, elicitation: {} } });
client.setRequestHandler(CreateMessageRequestSchema, () => ({
  model: "scripted",
  role: "assistant",
  content: { type: "text", text: "a sampled answer" },
}));
client.setRequestHandler(ElicitRequestSchema, () => assert.fail("elicitation is not granted"));
const transport = new StreamableHTTPClientTransport(new URL(process.argv[2]));
await client.connect(transport);

async function callTool(name: string, args: Record<string, unknown>, onprogress?: () => void): Promise<string> {
  return JSON.stringify(await client.callTool({ name, arguments: args }, undefined, { onprogress }));
}

const tools = (await client.listTools()).tools.map((tool) => tool.name);
assert.ok(
  tools.includes("echo") && !tools.includes("get-env") && !tools.includes("trigger-elicitation-request"),
  tools.join(),
);

assert.match(await callTool("get-env", {}), /ToolNotAllowed/);
assert.match(await callTool("get-sum", { a: 1000, b: 2 }), /ResourceNotAllowed/);
assert.match(await callTool("get-sum", { a: 1, b: 2 }), /is 3/);
assert.match(await callTool("echo", { message: "x".repeat(1 << 20) }), /Echo: x{1000}/);
assert.match(await callTool("get-tiny-image", {}), /image\/png/);
assert.match(await callTool("trigger-sampling-request", { prompt: "hello" }), /a sampled answer/);

// The server's output schema says that humidity is a number.
const weather = await callTool("get-structured-content", { location: "Chicago" });
assert.match(weather, /"temperature":\d/);
assert.doesNotMatch(weather, /humidity\\?":\d/);

let steps = 0;
await callTool("trigger-long-running-operation", { duration: 0.3, steps: 3 }, () => steps++);
assert.ok(steps >= 2, `${steps} progress notifications`);

const research = client.experimental.tasks.callToolStream(
  { name: "simulate-research-query", arguments: { topic: "tides" } },
  CallToolResultSchema,
  { task: { ttl: 60_000 } },
);
let last = "";
for await (const message of research) {
  last = JSON.stringify(message);
}
assert.match(last, /"type":"result".*tides/);

const { resources } = await client.listResources();
assert.ok(resources.length > 0 && resources.every(({ uri }) => uri.startsWith("demo://resource/static/")));
assert.equal((await client.readResource({ uri: resources[0].uri })).contents.length, 1);
await assert.rejects(client.readResource({ uri: "demo://resource/dynamic/text/1" }), { code: 403 });

assert.deepEqual((await client.listPrompts()).prompts.map(({ name }) => name), ["simple-prompt"]);
assert.equal((await client.getPrompt({ name: "simple-prompt" })).messages.length, 1);
await assert.rejects(client.getPrompt({ name: "args-prompt", arguments: { city: "Chicago" } }), { code: 403 });

await transport.terminateSession();
await client.close();
