// A CRM agent: an ordinary tool loop, with no permission code.
// Usage: node agent.ts USER SITE, with one question on each line of the input.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";

const leads = [
  { id: "lead-1", site: "site-1", email: "lead-1@example.com", daysOld: 3 },
  { id: "lead-2", site: "site-1", email: "lead-2@example.com", daysOld: 40 },
  { id: "lead-3", site: "site-2", email: "lead-3@example.com", daysOld: 1 },
];
const articles = [
  { site: "site-1", text: "Pricing: the team plan has a free month." },
  { site: "site-2", text: "Pricing: quotes are made on request." },
];

const text = { type: "string" } as const;
const getSiteLeads = (site: string): typeof leads => leads.filter((lead) => lead.site === site);

const tools = [
  betaTool({
    name: "get_lead_count",
    description: "Count the leads of the last days.",
    inputSchema: {
      type: "object",
      properties: { site_id: text, days: { type: "integer" } },
      required: ["site_id", "days"],
    },
    run: ({ site_id, days }) =>
      JSON.stringify({ count: getSiteLeads(site_id).filter((lead) => lead.daysOld <= days).length }),
  }),
  betaTool({
    name: "get_lead",
    description: "Get one lead.",
    inputSchema: { type: "object", properties: { site_id: text, lead_id: text }, required: ["site_id", "lead_id"] },
    run: ({ site_id, lead_id }) => JSON.stringify(getSiteLeads(site_id).find((lead) => lead.id === lead_id) ?? null),
  }),
  betaTool({
    name: "list_leads",
    description: "List the leads.",
    inputSchema: { type: "object", properties: { site_id: text }, required: ["site_id"] },
    run: ({ site_id }) => JSON.stringify(getSiteLeads(site_id)),
  }),
  betaTool({
    name: "search_kb",
    description: "Search the knowledge base for a word.",
    inputSchema: { type: "object", properties: { site_id: text, query: text }, required: ["site_id", "query"] },
    run: ({ site_id, query }) => {
      const siteArticles = articles.filter((article) => article.site === site_id);
      const word = query.toLowerCase();
      return JSON.stringify(siteArticles.filter((article) => article.text.toLowerCase().includes(word)));
    },
  }),
];

if (process.argv.length !== 4) {
  console.error("Usage: node agent.ts USER SITE");
  process.exit(2);
}
// A real application takes these from its own login.
const [sub, site_id] = process.argv.slice(2);
const client = new Anthropic({
  apiKey: "unused", // The SDK requires a key. The real one is in the sidecar.
  defaultHeaders: {
    // fetch rejects a header with a character above U+00FF, which a name can have.
    "Remit-User": encodeURIComponent(JSON.stringify({ sub, site_id })),
    "Remit-Session": randomUUID(),
  },
});

let conversation: Anthropic.Beta.BetaMessageParam[] = [];
for await (const question of createInterface({ input: process.stdin })) {
  if (question.trim() === "") continue;
  const runner = client.beta.messages.toolRunner({
    model: "claude-sonnet-5-6",
    max_tokens: 4096,
    system: "You help a sales team with its leads.",
    tools,
    messages: [...conversation, { role: "user", content: question }],
    stream: true,
  });
  for await (const stream of runner) {
    await stream.on("text", (piece) => process.stdout.write(piece)).done();
    process.stdout.write("\n");
  }
  conversation = [...runner.params.messages];
}
