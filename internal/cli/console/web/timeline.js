/** @import { Call, CallPage } from "../api.js" */
import { renderPreview } from "./arguments.js";
import { renderOutcome, renderArgumentsAndResult, getDeciderLabel, renderVerdict } from "./call.js";
import { fetchJson } from "./client.js";
import { setChildren, h, createKeyedList, addArrowKeyNavigation } from "./dom.js";
import { createCallFilters, createSelectFilter, createFilterForm, createTimeFilters } from "./filters.js";
import { createCallPager } from "./pager.js";
import {
  createAlert,
  listCallerFields,
  openDrawer,
  renderEmptyState,
  renderFields,
  renderHeading,
  renderTimestamp,
  renderSessionLink,
  renderToolName,
} from "./components.js";
import { getFilterQuery } from "./route.js";

/**
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function renderTimeline(query, signal) {
  const rows = addArrowKeyNavigation(h("tbody"));
  const emptyState = h("div");
  const table = h(
    "table",
    "calls",
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        ...["Time", "Verdict", "Call", "Agent", "User", "Session", "Outcome"].map((name) =>
          h("th", { scope: "col" }, name),
        ),
      ),
    ),
    rows,
  );
  const showRows = createKeyedList(
    rows,
    (/** @type {Call} */ call) => call.key,
    (call) => renderRow(call, () => openCall(query, call.key, signal)),
  );
  const pager = createCallPager(signal, query, {
    labels: ["Newer", "Older"],
    show(calls) {
      showRows(calls);
      table.hidden = calls.length === 0;
      setChildren(
        emptyState,
        calls.length === 0 &&
          (getFilterQuery(query).size > 0
            ? renderEmptyState(
                "No call matches",
                "A filter matches a whole name, with its case. ",
                h("a", { href: "#timeline" }, "Clear the filters"),
              )
            : renderEmptyState(
                "No calls yet",
                "Each call that an agent makes appears here as it happens, whether it is allowed or not.",
              )),
      );
    },
  });
  setChildren(pager.body, h("div", "card scroll", table, emptyState));
  const openKey = query.get("open");
  // The panel can open only once the view is in the document.
  if (openKey) queueMicrotask(() => openCall(query, openKey, signal));
  return [
    renderHeading("Timeline", "Every tool call, newest first.", pager.liveButton),
    createFilterForm(
      query,
      pager.loadFirstPage,
      ...createCallFilters(),
      createSelectFilter("verdict", "Verdict", { "": "Any", allow: "Allowed", hold: "Held", deny: "Denied" }),
      ...createTimeFilters(),
    ),
    pager.element,
  ];
}

/**
 * @param {Call} call
 * @param {() => void} onOpen
 */
function renderRow(call, onOpen) {
  const session = renderSessionLink(call);
  // The call's panel has the same link, so the keyboard need not stop at each.
  if (session) session.tabIndex = -1;
  const element = h(
    "tr",
    {},
    h("td", "muted", renderTimestamp(call.time)),
    h("td", {}, renderVerdict(call)),
    h(
      "td",
      {},
      h("button", { type: "button", class: "plain", "data-stop": "" }, renderToolName(call)),
      renderPreview(call.preview),
    ),
    h("td", { title: call.agent }, call.agent),
    h("td", { title: call.user }, call.user),
    h("td", { title: call.session }, session),
    h("td", {}, renderOutcome(call)),
  );
  element.addEventListener("click", (event) => {
    if (event.target !== session) onOpen();
  });
  return element;
}

/**
 * @param {URLSearchParams} query
 * @param {string} key The query that selects the call.
 * @param {AbortSignal} signal
 */
async function openCall(query, key, signal) {
  const alert = createAlert("The call cannot be read");
  const body = h("div", "stack");
  const title = h("span", {}, "Call");
  openDrawer(query, key, title, alert.element, body);
  try {
    /** @type {CallPage} */
    const {
      calls: [call],
    } = await fetchJson(`calls?detail&${key}`, signal);
    if (!call?.detail) throw new Error("The call's record has passed its retention period.");
    setChildren(title, renderToolName(call));
    setChildren(
      body,
      h("p", "line", renderVerdict(call), renderOutcome(call)),
      renderFields([
        { name: "Time", value: renderTimestamp(call.time) },
        ...listCallerFields(call),
        { name: "Action", value: call.action },
        { name: getDeciderLabel(call), value: call.detail.confirmedBy },
      ]),
      renderArgumentsAndResult(call, call.detail),
      renderFields(call.detail.fields),
    );
  } catch (error) {
    alert.report(error);
  }
}
