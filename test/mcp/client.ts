// Usage: client.ts v1|v2|v2-modern URL TOOL...
// Lists the tools with an official TypeScript client, calls each TOOL, and prints what happens.
import { connectClient } from "./connect.ts";

const [kind, url, ...tools] = process.argv.slice(2);
const client = await connectClient(kind, url);
console.log("tools:", (await client.listTools()).tools.map((tool) => tool.name).join(" "));
for (const name of tools) {
  const result = await client.callTool({ name, arguments: {} });
  const denial = result._meta?.["toolremit.dev/refusal"] as { reason: string } | undefined;
  console.log(`${name}:`, result.isError ? denial?.reason : "ok");
}
await client.close();
