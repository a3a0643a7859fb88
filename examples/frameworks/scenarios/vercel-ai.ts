// Usage: vercel-ai.ts SCENARIO
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { generateText, Output, streamText, tool, ToolLoopAgent } from "ai";
import { z } from "zod";
import { sidecarURL, Toolremit } from "../toolremit.ts";

const { headers } = new Toolremit("openai", { sub: "user-1" }, "session-1");
const openai = createOpenAI({ baseURL: `${sidecarURL}/servers/openai`, headers });

const scenarios = {
  async "built-in tools"() {
    const agent = new ToolLoopAgent({
      model: openai("gpt-5"),
      tools: {
        apply_patch: openai.tools.applyPatch({ execute: () => ({ status: "completed", output: "patched" }) }),
        shell: openai.tools.shell({
          execute: () => ({ output: [{ stdout: "listed", stderr: "", outcome: { type: "exit", exitCode: 0 } }] }),
        }),
      },
    });
    console.log((await agent.generate({ prompt: "Fix it." })).text);
  },

  // The second turn goes to SECOND_REMIT_URL, which has not seen the first.
  async "notice in history"() {
    const tools = { send_email: tool({ inputSchema: z.object({ to: z.string(), body: z.string() }) }) };
    const messages = [{ role: "user", content: "Send it." }];
    messages.push(...(await streamText({ model: openai("gpt-5"), tools, messages }).responseMessages));
    messages.push({ role: "user", content: "Go ahead." });
    const second = createOpenAI({ baseURL: `${process.env.SECOND_REMIT_URL}/servers/openai`, headers });
    console.log((await generateText({ model: second("gpt-5"), tools, messages })).text);
  },

  async "structured output"() {
    const anthropic = createAnthropic({ baseURL: `${sidecarURL}/servers/claude`, headers });
    const result = await generateText({
      model: anthropic("claude-sonnet-4-0"),
      output: Output.object({ schema: z.object({ total: z.number() }) }),
      prompt: "Count.",
    });
    console.log(JSON.stringify(result.output));
  },
};

await scenarios[process.argv[2]]().catch((error) => console.log(`Failed: ${error.message}`));
