import { renderApprovals, fetchApprovals } from "./approvals.js";
import { renderCharts } from "./charts.js";
import { fetchJson, createSignalRestarter, poll, responseTimeoutMs, storeSecret } from "./client.js";
import { monitorConnection } from "./connection.js";
import { getElement, setChildren, h } from "./dom.js";
import { renderMatrix } from "./matrix.js";
import { renderEmptyState } from "./components.js";
import { readRoute, trackScrollPosition } from "./route.js";
import { renderSession } from "./session.js";
import { renderTimeline } from "./timeline.js";

const views = new Map(
  Object.entries({
    approvals: renderApprovals,
    timeline: renderTimeline,
    session: renderSession,
    charts: renderCharts,
    matrix: renderMatrix,
  }),
);
const restartSignal = createSignalRestarter(new AbortController().signal);

async function renderRoute() {
  storeSecret();
  const signal = restartSignal();
  const main = getElement("view");
  // The old view's buttons must not work under the new URL while that loads.
  setChildren(main);
  const { name: requested, query } = readRoute();
  const name = views.has(requested) ? requested : "approvals";
  const view = views.get(name) ?? renderApprovals;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#${name === "session" ? "timeline" : name}` ? "page" : null;
  }
  try {
    const timeout = AbortSignal.timeout(responseTimeoutMs);
    monitorConnection(signal, await fetchJson("context", AbortSignal.any([signal, timeout])));
  } catch (error) {
    if (signal.aborted) return;
    const advice = renderEmptyState("The console is unavailable", /** @type {Error} */ (error).message);
    setChildren(getElement("connection"));
    setChildren(main, h("div", { class: "card", role: "alert" }, advice));
    setTimeout(() => signal.aborted || renderRoute(), responseTimeoutMs);
    return;
  }
  setChildren(main, ...view(query, signal));
  trackScrollPosition(signal);
  main.focus({ preventScroll: true });
  if (view !== renderApprovals) {
    // An auditor may have no right to see approvals, so only that view reports a failure.
    poll(
      signal,
      5000,
      () => undefined,
      async () => {
        await fetchApprovals(signal);
      },
    );
  }
}

const theme = /** @type {HTMLSelectElement} */ (getElement("theme"));
document.documentElement.style.colorScheme = theme.value = localStorage.getItem("theme") ?? "";
theme.addEventListener("change", () => {
  document.documentElement.style.colorScheme = theme.value;
  localStorage.setItem("theme", theme.value);
});
addEventListener("hashchange", renderRoute);
renderRoute();
