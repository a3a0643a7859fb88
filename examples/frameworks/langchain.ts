import { Command, MemorySaver } from "@langchain/langgraph";
import { ChatOpenAI } from "@langchain/openai";
import {
  createAgent,
  type Decision,
  type HITLRequest,
  humanInTheLoopMiddleware,
  type InterruptOnConfig,
  tool,
} from "langchain";
import { crmTools } from "./crm.ts";
import { askUser, lines, user } from "./terminal.ts";
import { sidecarURL, Toolremit } from "./toolremit.ts";

const session = crypto.randomUUID();
const remit = new Toolremit("crm", user, session);

const review: InterruptOnConfig = {
  allowedDecisions: ["approve", "reject"],
  when: ({ toolCall }) => remit.needsUserConfirmation(toolCall.name, toolCall.args),
};
const interruptOn = Object.fromEntries(crmTools.map(({ name }) => [name, review]));

const agent = createAgent({
  model: new ChatOpenAI({
    model: "gpt-5",
    apiKey: "unused",
    configuration: { baseURL: `${sidecarURL}/servers/openai`, defaultHeaders: remit.headers },
  }),
  tools: crmTools.map(({ name, description, schema, run }) =>
    tool((args) => remit.runTool(name, args, run), { name, description, schema }),
  ),
  middleware: [humanInTheLoopMiddleware({ interruptOn })],
  checkpointer: new MemorySaver(),
});

const config = { configurable: { thread_id: session } };
for await (const prompt of lines) {
  let state = await agent.invoke({ messages: [{ role: "user", content: prompt }] }, config);
  while (state.__interrupt__) {
    const decisions: Decision[] = [];
    for (const { name, args } of (state.__interrupt__[0].value as HITLRequest).actionRequests) {
      const approved = await askUser(name, args);
      await remit.recordDecision(name, args, approved);
      decisions.push({ type: approved ? "approve" : "reject" });
    }
    state = await agent.invoke(new Command({ resume: { decisions } }), config);
  }
  console.log(state.messages.at(-1)?.text);
}
