// Usage: shared-mcp.ts FRAMEWORK
// Connects one MCP client before there is a user, and then calls a tool for two users at once.
import { AsyncLocalStorage } from "node:async_hooks";
import { sidecarURL, Toolremit } from "../toolremit.ts";

const url = `${sidecarURL}/servers/math`;
const currentHeaders = new AsyncLocalStorage();

function fetchAsUser(input, init) {
  const headers = { ...Object.fromEntries(new Headers(init?.headers)), ...currentHeaders.getStore() };
  return fetch(input, { ...init, headers });
}

// Each returns the client, and a function that calls get-sum as the framework's agent loop does.
const connectors = {
  async "vercel-ai"() {
    const { createMCPClient } = await import("@ai-sdk/mcp");
    const client = await createMCPClient({ transport: { type: "http", url, fetch: fetchAsUser } });
    const tools = await client.tools();
    return { client, callTool: (args) => tools["get-sum"].execute(args, { toolCallId: "1", messages: [] }) };
  },
  async langchain() {
    const { MultiServerMCPClient } = await import("@langchain/mcp-adapters");
    const client = new MultiServerMCPClient({
      mcpServers: { math: { url } },
      beforeToolCall: () => ({ headers: currentHeaders.getStore() }),
    });
    const [tool] = await client.getTools();
    return { client, callTool: (args) => tool.invoke(args) };
  },
  async "openai-agents"() {
    const { getAllMcpTools, MCPServerStreamableHttp, RunContext } = await import("@openai/agents");
    const client = new MCPServerStreamableHttp({ url, fetch: fetchAsUser });
    await client.connect();
    const [tool] = await getAllMcpTools([client]);
    return { client, callTool: (args) => tool.invoke(new RunContext(), JSON.stringify(args)) };
  },
};

const { client, callTool } = await connectors[process.argv[2]]();
const results = await Promise.all(
  [100, 200].map((bonus) => {
    const { headers } = new Toolremit("math", { sub: `user-${bonus}`, bonus }, "session-1");
    return currentHeaders.run(headers, callTool, { a: 1 });
  }),
);
for (const text of results.map((result) => JSON.stringify(result))) {
  console.log(text.match(/The sum is \d+/)?.[0] ?? text);
}
await client.close();
