/** @import { Context } from "../api.js" */
import { fetchJson, poll, responseTimeoutMs } from "./client.js";
import { createAlert } from "./components.js";
import { getElement, h, setChildren } from "./dom.js";

/** @typedef {"Connected" | "Disconnected" | "Proxy stopped"} ConnectionState */

const pollIntervalMs = 1000;
const stateChanges = new EventTarget();
/** @type {ConnectionState} */
let state = "Connected";

export const getConnectionState = () => state;

/**
 * @param {AbortSignal} signal
 * @param {() => void} listener
 */
export const addConnectionListener = (signal, listener) =>
  stateChanges.addEventListener("change", listener, { signal });

/**
 * Displays a banner whenever remit ui does not respond or no proxy is running, until signal is aborted.
 * @param {AbortSignal} signal
 * @param {Context} context The latest response.
 */
export function monitorConnection(signal, context) {
  const disconnected = createAlert("The console is disconnected");
  const proxyStopped = h(
    "div",
    { class: "warning", role: "status", hidden: "" },
    h("strong", {}, "No proxy is running"),
    h("span", {}, "No call is recorded or run until remit proxy starts with this state directory."),
  );
  setChildren(getElement("connection"), disconnected.element, proxyStopped);
  setChildren(
    getElement("context"),
    h("bdi", { title: context.source }, context.source),
    h("span", "badge", context.namespace || "all namespaces"),
  );

  /** @param {unknown} [error] */
  function report(error) {
    disconnected.report(error);
    state = context.isProxyStopped ? "Proxy stopped" : "Connected";
    if (error) state = "Disconnected";
    proxyStopped.hidden = state !== "Proxy stopped";
    stateChanges.dispatchEvent(new Event("change"));
  }

  report();
  poll(signal, pollIntervalMs, report, async () => {
    context = await fetchJson("context", AbortSignal.any([signal, AbortSignal.timeout(responseTimeoutMs)]));
  });
}
