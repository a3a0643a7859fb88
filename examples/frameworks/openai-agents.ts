import { Agent, MemorySession, OpenAIProvider, Runner, tool } from "@openai/agents";
import OpenAI from "openai";
import { crmTools } from "./crm.ts";
import { askUser, lines, user } from "./terminal.ts";
import { sidecarURL, Toolremit } from "./toolremit.ts";

const session = new MemorySession();
const remit = new Toolremit("crm", user, await session.getSessionId());

const openAIClient = new OpenAI({
  baseURL: `${sidecarURL}/servers/openai`,
  apiKey: "unused",
  defaultHeaders: remit.headers,
});
// Tracing would send every call and result to OpenAI directly, which the egress lock prevents.
const runner = new Runner({ modelProvider: new OpenAIProvider({ openAIClient }), tracingDisabled: true });

const agent = new Agent({
  name: "assistant",
  tools: crmTools.map(({ name, description, schema, run }) =>
    tool({
      name,
      description,
      parameters: schema,
      needsApproval: (_, args) => remit.needsUserConfirmation(name, args),
      execute: (args) => remit.runTool(name, args, run),
    }),
  ),
});

for await (const prompt of lines) {
  let result = await runner.run(agent, prompt, { session });
  while (result.interruptions.length > 0) {
    for (const interruption of result.interruptions) {
      const name = interruption.name ?? "";
      const args: unknown = JSON.parse(interruption.arguments ?? "{}");
      const approved = await askUser(name, args);
      await remit.recordDecision(name, args, approved);
      result.state[approved ? "approve" : "reject"](interruption);
    }
    result = await runner.run(agent, result.state, { session });
  }
  console.log(result.finalOutput);
}
