// Plays each prompt given as an argument through every tool loop of the official TypeScript SDKs.
import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import OpenAI from "openai";
import { LengthFinishReasonError } from "openai/core/error";

const options = { defaultHeaders: { "Remit-User": '{"sub": "s1001"}' }, maxRetries: 0 };
const claude = new Anthropic(options);
const gpt = new OpenAI(options);

let ran: string[] = [];

function recordCall(name: string, input: unknown): string {
  const { owner, days } = input as { owner?: string; days?: number };
  const call = [name, owner, days].filter((part) => part !== undefined).join(" ");
  ran.push(call);
  return call;
}

const emptySchema = { type: "object", properties: {} } as const;
const tools = Object.entries({
  read_notes: { type: "object", properties: { owner: { type: "string" }, days: { type: "integer" } } } as const,
  whoami: emptySchema,
  purge_all: emptySchema,
}).map(([name, schema]) => ({ name, description: name, schema }));

/** A loop begins a conversation. Each turn takes a prompt and gives the model's last text. */
type Loop = (stream: boolean) => (prompt: string) => Promise<string>;

function joinText(blocks: { type: string; text?: string }[]): string {
  return blocks.map((block) => block.text ?? "").join("");
}

const messagesLoop: Loop = (stream) => {
  const history: Anthropic.MessageParam[] = [];
  const definitions = tools.map(({ name, schema }) => ({ name, input_schema: schema }));
  return async (prompt) => {
    history.push({ role: "user", content: prompt });
    for (;;) {
      const request = { model: "m", max_tokens: 99, messages: history, tools: definitions };
      const response = await (stream
        ? claude.messages.stream(request).finalMessage()
        : claude.messages.create(request));
      history.push({ role: "assistant", content: response.content });
      if (response.stop_reason !== "tool_use") return joinText(response.content);
      const calls = response.content.filter((block) => block.type === "tool_use");
      history.push({
        role: "user",
        content: calls.map((call) => ({
          type: "tool_result",
          tool_use_id: call.id,
          content: recordCall(call.name, call.input),
        })),
      });
    }
  };
};

function createToolRunnerLoop(eager: boolean): Loop {
  const runnable = tools.map(({ name, description, schema }) =>
    betaTool({ name, description, inputSchema: schema, run: (input) => recordCall(name, input) }),
  );
  return (stream) => {
    let history: Anthropic.Beta.BetaMessageParam[] = [];
    return async (prompt) => {
      history.push({ role: "user", content: prompt });
      const request = { model: "m", max_tokens: 99, messages: history, tools: runnable };
      const runner = stream
        ? claude.beta.messages.toolRunner({ ...request, stream, runToolsEagerly: eager })
        : claude.beta.messages.toolRunner(request);
      const response = await runner.runUntilDone();
      history = [...runner.params.messages];
      return joinText(response.content);
    };
  };
}

const chatLoop: Loop = (stream) => {
  const history: OpenAI.ChatCompletionMessageParam[] = [];
  const definitions = tools.map(({ name, schema }) => ({
    type: "function" as const,
    function: { name, parameters: schema },
  }));
  return async (prompt) => {
    history.push({ role: "user", content: prompt });
    for (;;) {
      const request = { model: "m", messages: history, tools: definitions };
      const completions = gpt.chat.completions;
      const completion = stream ? completions.stream(request).finalChatCompletion() : completions.create(request);
      const [choice] = (await completion).choices;
      history.push(choice.message);
      if (choice.finish_reason !== "tool_calls") return choice.message.content ?? "";
      for (const call of choice.message.tool_calls ?? []) {
        if (call.type !== "function") throw new Error(`unexpected ${call.type} call`);
        const content = recordCall(call.function.name, JSON.parse(call.function.arguments));
        history.push({ role: "tool", tool_call_id: call.id, content });
      }
    }
  };
};

const runToolsLoop: Loop = (stream) => {
  let history: OpenAI.ChatCompletionMessageParam[] = [];
  const runnable = tools.map(({ name, description, schema }) => ({
    type: "function" as const,
    function: {
      name,
      description,
      parameters: schema,
      function: (text: string) => recordCall(name, JSON.parse(text)),
    },
  }));
  return async (prompt) => {
    history.push({ role: "user", content: prompt });
    const request = { model: "m", messages: history, tools: runnable };
    const runner = stream
      ? gpt.chat.completions.runTools({ ...request, stream })
      : gpt.chat.completions.runTools(request);
    const text = await runner.finalContent().catch((error: unknown) => {
      if (error instanceof LengthFinishReasonError) return "LengthFinishReasonError";
      throw error;
    });
    history = runner.messages;
    return text ?? "";
  };
};

function createResponsesLoop(stored: boolean): Loop {
  const definitions = tools.map(({ name, schema }) => ({
    type: "function" as const,
    name,
    parameters: schema,
    strict: false,
  }));
  return (stream) => {
    let input: OpenAI.Responses.ResponseInput = [];
    let previous: string | undefined;
    return async (prompt) => {
      input.push({ role: "user", content: prompt });
      for (;;) {
        const request = { model: "m", input, tools: definitions, previous_response_id: previous };
        const response: OpenAI.Responses.Response = await (stream
          ? gpt.responses.stream(request).finalResponse()
          : gpt.responses.create(request));
        previous = stored ? response.id : undefined;
        input = stored ? [] : [...input, ...(response.output as OpenAI.Responses.ResponseInput)];
        const calls = response.output.filter((item) => item.type === "function_call");
        if (calls.length === 0) return response.output_text;
        for (const call of calls) {
          const output = recordCall(call.name, JSON.parse(call.arguments));
          input.push({ type: "function_call_output", call_id: call.call_id, output });
        }
      }
    };
  };
}

const loops: Record<string, Loop> = {
  messages: messagesLoop,
  "tool runner": createToolRunnerLoop(false),
  "eager tool runner": createToolRunnerLoop(true),
  chat: chatLoop,
  runTools: runToolsLoop,
  responses: createResponsesLoop(false),
  "stored responses": createResponsesLoop(true),
};

for (const [loop, begin] of Object.entries(loops)) {
  for (const stream of [false, true]) {
    for (const prompt of process.argv.slice(2)) {
      ran = [];
      const turn = begin(stream);
      const text = await turn(prompt);
      const nextText = await turn("Thanks.");
      console.log(JSON.stringify({ loop, stream, prompt, text, nextText, ran }));
    }
  }
}
