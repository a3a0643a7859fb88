// Usage: langchain.ts SCENARIO
import { ChatAnthropic } from "@langchain/anthropic";
import { createAgent, tool, toolStrategy } from "langchain";
import { z } from "zod";
import { crmTools } from "../crm.ts";
import { sidecarURL, Toolremit } from "../toolremit.ts";

const { headers } = new Toolremit("claude", { sub: "user-1" }, "session-1");

const scenarios = {
  async "structured output"() {
    const agent = createAgent({
      model: new ChatAnthropic({
        model: "claude-sonnet-4-0",
        anthropicApiUrl: `${sidecarURL}/servers/claude`,
        clientOptions: { defaultHeaders: headers },
      }),
      tools: crmTools.map((t) => tool(t.run, t)),
      responseFormat: toolStrategy(z.object({ total: z.number() })),
    });
    console.log(JSON.stringify((await agent.invoke({ messages: "Count." })).structuredResponse));
  },
};

await scenarios[process.argv[2]]().catch((error) => console.log(`Failed: ${error.message}`));
