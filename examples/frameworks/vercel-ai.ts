import { createOpenAI } from "@ai-sdk/openai";
import { type ModelMessage, type ToolApprovalResponse, ToolLoopAgent, tool } from "ai";
import { crmTools } from "./crm.ts";
import { askUser, lines, user } from "./terminal.ts";
import { sidecarURL, Toolremit } from "./toolremit.ts";

const remit = new Toolremit("crm", user, crypto.randomUUID());
const openai = createOpenAI({ baseURL: `${sidecarURL}/servers/openai`, apiKey: "unused", headers: remit.headers });

const agent = new ToolLoopAgent({
  model: openai("gpt-5"),
  tools: Object.fromEntries(
    crmTools.map(({ name, description, schema, run }) => [
      name,
      tool({ description, inputSchema: schema, execute: (args) => remit.runTool(name, args, run) }),
    ]),
  ),
  toolApproval: async ({ toolCall }) =>
    (await remit.needsUserConfirmation(toolCall.toolName, toolCall.input)) ? "user-approval" : undefined,
});

const messages: ModelMessage[] = [];
for await (const prompt of lines) {
  messages.push({ role: "user", content: prompt });
  for (;;) {
    const result = await agent.generate({ messages });
    messages.push(...result.responseMessages);
    const responses: ToolApprovalResponse[] = [];
    for (const part of result.content) {
      if (part.type === "tool-approval-request") {
        const { toolName, input } = part.toolCall;
        const approved = await askUser(toolName, input);
        await remit.recordDecision(toolName, input, approved);
        responses.push({ type: "tool-approval-response", approvalId: part.approvalId, approved });
      }
    }
    if (responses.length === 0) {
      console.log(result.text);
      break;
    }
    messages.push({ role: "tool", content: responses });
  }
}
