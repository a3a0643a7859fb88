// Usage: openai-agents.ts SCENARIO
import { Agent, MCPServerStreamableHttp, OpenAIProvider, Runner, tool } from "@openai/agents";
import OpenAI from "openai";
import { z } from "zod";
import { sidecarURL, Toolremit } from "../toolremit.ts";

const { headers } = new Toolremit("openai", { sub: "user-1" }, "session-1");
const openAIClient = new OpenAI({ baseURL: `${sidecarURL}/servers/openai`, defaultHeaders: headers });
const runner = new Runner({ modelProvider: new OpenAIProvider({ openAIClient }), tracingDisabled: true });

const scenarios = {
  async handoff() {
    const result = await runner.run(new Agent({ name: "triage", handoffs: [new Agent({ name: "billing" })] }), "Hi.");
    console.log(`${result.lastAgent.name}: ${result.finalOutput}`);
  },

  async "renamed MCP tool"() {
    const server = new MCPServerStreamableHttp({ url: `${sidecarURL}/servers/math`, requestInit: { headers } });
    await server.connect();
    const agent = new Agent({ name: "assistant", mcpServers: [server], mcpConfig: { convertSchemasToStrict: true } });
    console.log((await runner.run(agent, "Add.")).finalOutput);
    await server.close();
  },

  async "strict in-process tool"() {
    const search = tool({
      name: "search",
      description: "Search.",
      parameters: z.object({ query: z.string(), limit: z.number().nullable(), offset: z.number().nullable() }),
      execute: (args) => JSON.stringify(args),
    });
    console.log((await runner.run(new Agent({ name: "assistant", tools: [search] }), "Search.")).finalOutput);
  },
};

await scenarios[process.argv[2]]().catch((error) => console.log(`Failed: ${error.message}`));
