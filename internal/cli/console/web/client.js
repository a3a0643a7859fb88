/** How long a request that is normally immediate may take before the page reports a lost connection. */
export const responseTimeoutMs = 5000;

/** Moves the secret from the URL to localStorage, so that it is not copied with the URL. Storage is per port. */
export function storeSecret() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (secret) {
    localStorage.setItem("secret", secret);
    history.replaceState(null, "", "#approvals");
  }
}

/**
 * Sends a request to the API: POST if body is given, and GET otherwise.
 * @template Result
 * @param {string} path
 * @param {AbortSignal} [signal]
 * @param {object} [body]
 * @returns {Promise<Result>}
 */
export async function fetchJson(path, signal, body) {
  const response = await fetch(`/api/${path}`, {
    method: body ? "POST" : "GET",
    headers: { Authorization: `Bearer ${localStorage.getItem("secret")}` },
    body: JSON.stringify(body),
    signal,
  }).catch((cause) => {
    throw new Error("remit ui does not respond. If it has stopped, start it again and open the new link.", { cause });
  });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

/**
 * Runs task now, and again after each intervalMs, until signal is aborted. A failure does not stop it.
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {(error?: unknown) => void} report Is called after each run, with its error if it failed.
 * @param {() => Promise<void>} task
 */
export async function poll(signal, intervalMs, report, task) {
  while (!signal.aborted) {
    const failure = await task().catch((/** @type {unknown} */ error) => error);
    if (!signal.aborted) report(failure);
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}

/**
 * Returns a function that aborts the signal that it returned last, and returns a new one.
 * @param {AbortSignal} parent
 */
export function createSignalRestarter(parent) {
  let current = new AbortController();
  return () => {
    current.abort();
    current = new AbortController();
    return AbortSignal.any([parent, current.signal]);
  };
}
