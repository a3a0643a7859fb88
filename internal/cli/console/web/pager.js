/** @import { Call, CallPage } from "../api.js" */
import { createSignalRestarter, fetchJson, poll, responseTimeoutMs } from "./client.js";
import { createAlert } from "./components.js";
import { addConnectionListener, getConnectionState } from "./connection.js";
import { createButton, h, setChildren } from "./dom.js";
import { getFilterQuery, saveQuery } from "./route.js";

const pollIntervalMs = 1000;

/**
 * Pages through the calls that match a query. The first page follows the trail, and the others are static.
 * @param {AbortSignal} signal
 * @param {URLSearchParams} query Has the filters, "paused", and an "after" cursor for each earlier page.
 * @param {object} options
 * @param {string} [options.parameters] More parameters of the request.
 * @param {[string, string]} options.labels The labels of the buttons for the previous and the next page.
 * @param {(calls: Call[]) => void} options.show
 */
export function createCallPager(signal, query, { parameters = "", labels, show }) {
  const restartSignal = createSignalRestarter(signal);
  const alert = createAlert("The audit trail cannot be read");
  let nextCursor = "";
  let isResponding = true;
  const getCursors = () => query.getAll("after");
  const isPaused = () => query.has("paused") || query.has("after");

  const pageLabel = h("span", { class: "muted", role: "status" });
  const previousButton = createButton("", () => goToPage(getCursors().slice(0, -1)), labels[0]);
  const nextButton = createButton("", () => goToPage([...getCursors(), nextCursor]), labels[1]);
  const buttons = h("div", { class: "pager", hidden: "" }, pageLabel, previousButton, nextButton);
  const body = h("div", { tabindex: "-1" });
  const results = h("div", { hidden: "" }, body, buttons);
  const liveButton = createButton("live", () => {
    saveQuery(query, { paused: isPaused() ? "" : "true", after: [] });
    if (isPaused()) updateLiveButton();
    else load();
  });
  liveButton.title = "Pause or resume";
  addConnectionListener(signal, updateLiveButton);

  function getLiveState() {
    if (getConnectionState() !== "Connected") return getConnectionState();
    if (!isResponding) return "Disconnected";
    return isPaused() ? "Paused" : "Live";
  }

  function updateLiveButton() {
    const state = getLiveState();
    if (liveButton.dataset.state !== state) setChildren(liveButton, state).dataset.state = state;
  }

  /** @param {boolean} value */
  function setResponding(value) {
    isResponding = value;
    updateLiveButton();
  }

  /** @param {string[]} cursors */
  function goToPage(cursors) {
    saveQuery(query, { after: cursors });
    load();
    scrollTo(0, 0);
    body.focus({ preventScroll: true });
  }

  /** @param {CallPage} page */
  function showPage(page) {
    nextCursor = page.next;
    previousButton.disabled = !query.has("after");
    nextButton.disabled = nextCursor === "";
    buttons.hidden = previousButton.disabled && nextButton.disabled;
    results.hidden = false;
    setChildren(pageLabel, `Page ${getCursors().length + 1}`);
    show(page.calls);
  }

  function load() {
    const pageSignal = restartSignal();
    /** @type {string | undefined} The position of the trail that is displayed. */
    let position;
    const isStatic = () => position !== undefined && isPaused();
    nextButton.disabled = true;
    updateLiveButton();

    /** @param {unknown} [error] */
    function report(error) {
      alert.report(error);
      setResponding(error === undefined);
      // The displayed calls belong to another query.
      if (position === undefined) results.hidden = true;
    }

    poll(pageSignal, pollIntervalMs, report, async () => {
      if (isStatic()) return;
      const request = getFilterQuery(query);
      request.set("after", getCursors().at(-1) ?? "");
      if (position !== undefined) request.set("known", position);
      const timer = setTimeout(() => setResponding(false), responseTimeoutMs);
      /** @type {CallPage} */
      const page = await fetchJson(`calls?${request}&${parameters}`, pageSignal).finally(() => clearTimeout(timer));
      if (isStatic() || pageSignal.aborted) return;
      position = page.position;
      if (!page.unchanged) showPage(page);
    });
  }

  function loadFirstPage() {
    saveQuery(query, { after: [] });
    load();
  }

  load();
  return { liveButton, body, element: h("div", {}, alert.element, results), loadFirstPage };
}
