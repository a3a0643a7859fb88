// Simulates the application's sign-in and user interface.
import { createInterface } from "node:readline";

const [sub, site] = process.argv.slice(2);
if (!sub || !site) {
  console.error("usage: node FILE USER SITE");
  process.exit(2);
}
export const user: Record<string, string> = { sub, site_id: site };

/** The lines of standard input. A loop over them shares its position with askUser. */
export const lines: AsyncIterableIterator<string> = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

export async function askUser(tool: string, args: unknown): Promise<boolean> {
  console.log(`Run ${tool} ${JSON.stringify(args)}? [y/N]`);
  return (await lines.next()).value === "y";
}
