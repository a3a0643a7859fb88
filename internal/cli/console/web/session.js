/** @import { Call } from "../api.js" */
import { renderOutcome, renderArgumentsAndResult, getDeciderLabel, renderVerdict } from "./call.js";
import { setChildren, h, createKeyedList } from "./dom.js";
import { createCallPager } from "./pager.js";
import { renderEmptyState, renderFields, renderHeading, renderTimestamp, renderToolName } from "./components.js";
import { getFilterQuery } from "./route.js";

/**
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function renderSession(query, signal) {
  const sessionCalls = h("ol", "session-calls");
  const emptyState = h("div");
  const description = h("span", {}, "One conversation, oldest call first.");
  const showCalls = createKeyedList(
    sessionCalls,
    (/** @type {Call} */ call) => call.key,
    (call) => renderSessionCall(call, query.get("user") ? "" : call.user),
  );
  const pager = createCallPager(signal, query, {
    parameters: "detail&oldestFirst",
    labels: ["Earlier", "Later"],
    show(calls) {
      showCalls(calls);
      const [first] = calls;
      if (first) {
        setChildren(
          description,
          h("bdi", "strong", first.session),
          " of ",
          h("bdi", "strong", first.agent),
          ...(query.get("user") ? [" for ", h("bdi", "strong", first.user)] : []),
          ", oldest call first.",
        );
      }
      setChildren(
        emptyState,
        !first &&
          h(
            "div",
            "card",
            renderEmptyState(
              "No calls in this session",
              "Its records may have passed their retention. ",
              h("a", { href: "#timeline" }, "Go to the timeline"),
            ),
          ),
      );
    },
  });
  setChildren(pager.body, sessionCalls, emptyState);
  return [
    renderHeading(
      "Session",
      description,
      h("a", { class: "button", href: `#timeline?${getFilterQuery(query)}` }, "Show in the timeline"),
      pager.liveButton,
    ),
    pager.element,
  ];
}

/**
 * @param {Call} call
 * @param {string} user Is empty if the heading names the user.
 */
function renderSessionCall(call, user) {
  const { detail } = call;
  return h(
    "li",
    { class: "card stack", "data-verdict": call.verdict },
    h(
      "header",
      "line",
      renderVerdict(call),
      h("h2", {}, renderToolName(call)),
      renderOutcome(call),
      user !== "" && h("bdi", "muted", `for ${user}`),
      !!detail?.confirmedBy && h("bdi", "muted", `${getDeciderLabel(call)} ${detail.confirmedBy}`),
      h("span", "muted end", renderTimestamp(call.time)),
    ),
    detail && renderArgumentsAndResult(call, detail),
    detail && h("details", {}, h("summary", {}, "Rule and record"), renderFields(detail.fields)),
  );
}
