/** @import { Call, Detail } from "../api.js" */
import { renderArguments } from "./arguments.js";
import { h } from "./dom.js";
import { renderBadge, renderJson, formatNumber } from "./components.js";

/** @type {Record<string, string | undefined>} */
const verdictLabels = { allow: "Allowed", deny: "Denied", hold: "Held" };

/** @param {Call} call */
export const renderVerdict = (call) => renderBadge(verdictLabels[call.verdict] ?? call.verdict);

/**
 * Returns the label for the person in confirmedBy, who either approved or denied the hold.
 * @param {Call} call
 */
export const getDeciderLabel = (call) => (call.reason === "ConfirmationDenied" ? "Denied by" : "Confirmed by");

/**
 * @param {Call} call
 * @param {Detail} detail
 */
function describeAnswer(call, { confirmedBy, answerReason }) {
  if (confirmedBy === "") return answerReason || call.reason;
  return `${getDeciderLabel(call)} ${confirmedBy}${answerReason === "" ? "." : `: ${answerReason}`}`;
}

/**
 * Renders a summary of the call's outcome, or the reason that it did not run.
 * @param {Call} call
 */
export function renderOutcome(call) {
  if (call.verdict !== "allow") return h("span", {}, call.reason);
  return h(
    "span",
    {},
    call.outcome
      ? h("span", ["ok", "reported"].includes(call.outcome) ? "" : "failed", call.outcome)
      : h("span", "muted", "no result yet"),
    call.outcome !== "" && h("span", "muted", ` · ${formatNumber(Math.round(call.durationMs))} ms`),
    call.reason !== "" && h("span", "failed", ` · mode Audit let ${call.reason} through`),
  );
}

/**
 * Renders the call's arguments beside its result.
 * @param {Call} call
 * @param {Detail} detail
 */
export function renderArgumentsAndResult(call, detail) {
  const ran = call.verdict === "allow";
  return h(
    "div",
    "columns",
    h("section", {}, h("h3", {}, "Arguments"), renderArguments(detail)),
    h(
      "section",
      {},
      h(
        "h3",
        {},
        ran ? "Result" : "Not run",
        detail.resultSize > 0 && h("span", "size", `${formatNumber(detail.resultSize)} bytes`),
      ),
      detail.message !== "" && h("p", "note", detail.message),
      (detail.answerReason !== "" || (!ran && detail.message === "")) && h("p", "note", describeAnswer(call, detail)),
      detail.result !== "" && renderJson(detail.result),
      ran &&
        detail.result === "" &&
        h("p", "note", call.outcome ? "Empty." : "The call is still running, or its result was never reported."),
    ),
  );
}
