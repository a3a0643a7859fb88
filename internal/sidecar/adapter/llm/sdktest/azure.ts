// Uses the AzureOpenAI client in each of its configurations, and prints one line for each operation.
import { AzureOpenAI, toFile } from "openai";

const url: string = process.argv[2];
const options = { apiKey: "unused", apiVersion: "2025-04-01-preview", maxRetries: 0 };
const parameters = { type: "object", properties: {} };
const names = ["whoami", "purge_all"];

for (const client of [
  new AzureOpenAI({ ...options, endpoint: url }),
  new AzureOpenAI({ ...options, endpoint: url, deployment: "small" }),
  new AzureOpenAI({ ...options, baseURL: url }),
]) {
  const request = {
    model: "small",
    messages: [{ role: "user" as const, content: "Go." }],
    tools: names.map((name) => ({ type: "function" as const, function: { name, parameters } })),
  };
  const completion = await client.chat.completions.stream(request).finalChatCompletion();
  const notices = (completion as { remit?: { notices: { reason: string }[] } }).remit?.notices;
  const calls = completion.choices[0].message.tool_calls;
  console.log(JSON.stringify(calls?.map((call) => (call.type === "function" ? call.function.name : call.type))));
  console.log(notices?.[0].reason);

  const response = await client.responses.create({
    model: "small",
    input: "Go.",
    tools: names.map((name) => ({ type: "function" as const, name, parameters, strict: false })),
  });
  console.log(JSON.stringify(response.output.flatMap((item) => (item.type === "function_call" ? [item.name] : []))));

  const file = await toFile(Buffer.from("text"), "a.txt");
  console.log((await client.files.create({ file, purpose: "user_data" })).filename);
  console.log((await client.audio.transcriptions.create({ file, model: "small" })).text);
}
