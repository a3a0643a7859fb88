import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

export type ElicitationHandler = (message: string) => { action: "accept" | "decline" };

/** Connects the official client that kind names: v1, v2 or v2-modern. */
export async function connectClient(
  kind: string,
  url: string,
  handleElicitation?: ElicitationHandler,
): Promise<Client | ClientV1> {
  const info = { name: "agent", version: "1" };
  const capabilities = handleElicitation ? { elicitation: {} } : {};
  if (kind === "v1") {
    const client = new ClientV1(info, { capabilities });
    if (handleElicitation) {
      client.setRequestHandler(ElicitRequestSchema, (request) => handleElicitation(request.params.message));
    }
    await client.connect(new TransportV1(new URL(url)));
    return client;
  }
  const negotiation = kind === "v2-modern" ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
  const client = new Client(info, { capabilities, ...negotiation });
  if (handleElicitation) {
    client.setRequestHandler("elicitation/create", (request) => handleElicitation(request.params.message));
  }
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  return client;
}
