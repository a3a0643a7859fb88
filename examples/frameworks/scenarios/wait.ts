// Usage: wait.ts FRAMEWORK PROMPT
// Streams one turn of an agent that has no Toolremit code but its headers. Its tools are in the LLM server's catalog.
import { crmTools } from "../crm.ts";
import { sidecarURL, Toolremit } from "../toolremit.ts";

const [framework, prompt] = process.argv.slice(2);
const headers = { ...new Toolremit("openai", { sub: "user-1" }, "session-1").headers, "Remit-Wait": "120" };
const baseURL = `${sidecarURL}/servers/openai`;

if (framework === "vercel-ai") {
  const { createOpenAI } = await import("@ai-sdk/openai");
  const { ToolLoopAgent, tool } = await import("ai");
  const agent = new ToolLoopAgent({
    model: createOpenAI({ baseURL, headers })("gpt-5"),
    tools: Object.fromEntries(crmTools.map((t) => [t.name, tool({ inputSchema: t.schema, execute: t.run })])),
  });
  console.log(await (await agent.stream({ prompt })).text);
} else if (framework === "langchain") {
  const { ChatOpenAI } = await import("@langchain/openai");
  const { createAgent, tool } = await import("langchain");
  const agent = createAgent({
    model: new ChatOpenAI({ model: "gpt-5", configuration: { baseURL, defaultHeaders: headers } }),
    tools: crmTools.map((t) => tool(t.run, t)),
  });
  const chunks = await Array.fromAsync(await agent.stream({ messages: prompt }, { streamMode: "messages" }));
  console.log(chunks.map(([message]) => (message.type === "ai" ? message.text : "")).join(""));
} else {
  const { Agent, OpenAIProvider, Runner, tool } = await import("@openai/agents");
  const { default: OpenAI } = await import("openai");
  const modelProvider = new OpenAIProvider({ openAIClient: new OpenAI({ baseURL, defaultHeaders: headers }) });
  const agent = new Agent({
    name: "assistant",
    tools: crmTools.map((t) => tool({ ...t, parameters: t.schema, execute: t.run })),
  });
  const result = await new Runner({ modelProvider, tracingDisabled: true }).run(agent, prompt, { stream: true });
  await result.completed;
  console.log(result.finalOutput);
}
