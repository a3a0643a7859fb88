// Usage: shared_client.ts v1|v2|v2-modern URL
// Connects official TypeScript clients without a user, calls tools for two users, and prints what happens.
import { Client } from "@modelcontextprotocol/client";
import type { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { connectClient } from "./connect.ts";

const [kind, url] = process.argv.slice(2);

async function callTool(client: Client | ClientV1, user: string, name: string, onprogress?: () => void): Promise<void> {
  const meta = { "toolremit.dev/user": { sub: user }, "toolremit.dev/wait": onprogress ? 600 : 0 };
  const params = { name, arguments: {}, _meta: meta };
  const result = await (client instanceof Client
    ? client.callTool(params, { onprogress })
    : client.callTool(params, undefined, { onprogress }));
  const denial = result._meta?.["toolremit.dev/refusal"] as { reason: string } | undefined;
  console.log(`${user} ${name}:`, denial?.reason ?? JSON.stringify(result.content));
}

async function approveHold(user: string): Promise<void> {
  const headers = { "Remit-User": JSON.stringify({ sub: user }) };
  const listed = await (await fetch(new URL("/v1/confirmations", url), { headers })).text();
  const id = /"id":"([^"]+)"/.exec(listed)?.[1];
  await fetch(new URL(`/v1/confirmations/${id}`, url), { method: "POST", headers, body: '{"approve":true}' });
}

const prompting = await connectClient(kind, url, (message) => {
  console.log("prompt:", JSON.stringify(message));
  return { action: message.includes("bob") ? "decline" : "accept" };
});
console.log("tools:", (await prompting.listTools()).tools.map((tool) => tool.name).join(" "));
await callTool(prompting, "ada", "get_recording");
await callTool(prompting, "ada", "send_note");
await callTool(prompting, "bob", "send_note");
await prompting.close();

// This client cannot prompt, so its application confirms the call when progress shows that it waits.
const waiting = await connectClient(kind, url);
await callTool(waiting, "ada", "send_note", () => void approveHold("ada"));
await waiting.close();
