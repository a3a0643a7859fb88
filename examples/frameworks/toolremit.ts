// A client of the sidecar's check API, for one user's conversation. It is the same for every framework.

export const sidecarURL: string = process.env.REMIT_URL ?? "http://127.0.0.1:7364";

// Node's fetch times out after 300 seconds without a response.
const approverTimeoutSeconds = 280;

interface Verdict {
  allowed: boolean;
  call: string;
  arguments: unknown;
  reason?: string;
  message?: string;
  confirm?: "User" | "Approver";
  confirmation?: string;
}

export class Toolremit {
  /** The headers that identify the user and the session, on requests to the model too. */
  readonly headers: Record<string, string>;
  readonly #server: string;

  constructor(server: string, user: Record<string, string>, session: string) {
    this.#server = server;
    this.headers = { "Remit-User": encodeURIComponent(JSON.stringify(user)), "Remit-Session": session };
  }

  /** Reports whether policy needs the user to confirm this call. It holds and counts nothing. */
  async needsUserConfirmation(tool: string, args: unknown): Promise<boolean> {
    const request = { server: this.#server, tool, arguments: args, dryRun: true };
    return (await this.#post<Verdict>("/v1/check", request)).confirm === "User";
  }

  /** Records the user's decision. An approval is valid for one call, with exactly these arguments. */
  async recordDecision(tool: string, args: unknown, approve: boolean): Promise<void> {
    const hold = await this.#post<Verdict>("/v1/confirmations", { server: this.#server, tool, arguments: args });
    if (hold.confirm === "User") {
      await this.#post(`/v1/confirmations/${hold.confirmation}`, { approve });
    }
  }

  /**
   * Checks a call, runs it with the checked arguments, and returns its redacted result, or the denial for the model.
   * A call that needs an approver waits for one.
   */
  async runTool<Arguments>(tool: string, args: Arguments, run: (args: Arguments) => unknown): Promise<string> {
    const wait = { "Remit-Wait": String(approverTimeoutSeconds) };
    const verdict = await this.#post<Verdict>("/v1/check", { server: this.#server, tool, arguments: args }, wait);
    if (!verdict.allowed) {
      return `${verdict.reason}: ${verdict.message}`;
    }
    const report = await Promise.try(run, verdict.arguments as Arguments).then(
      (result) => ({ result, isError: false }),
      (error: unknown) => ({ result: String(error), isError: true }),
    );
    const { result } = await this.#post<typeof report>(`/v1/calls/${verdict.call}/result`, report);
    return JSON.stringify(result);
  }

  async #post<Body>(path: string, body: unknown, headers: Record<string, string> = {}): Promise<Body> {
    const response = await fetch(sidecarURL + path, {
      method: "POST",
      headers: { ...this.headers, ...headers, "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
    if (!response.ok) {
      throw new Error(`POST ${path} returned ${response.status}: ${await response.text()}`);
    }
    return (await response.json()) as Body;
  }
}
