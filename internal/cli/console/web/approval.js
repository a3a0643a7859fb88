/** @import { Approval } from "../api.js" */
import { renderArguments } from "./arguments.js";
import { fetchJson } from "./client.js";
import {
  createAlert,
  dateTimeFormat,
  listCallerFields,
  renderBadge,
  renderFields,
  renderToolName,
} from "./components.js";
import { createButton, h, setChildren } from "./dom.js";

/** @typedef {Pick<Approval, "namespace" | "id" | "uid">} HoldKey */

const maxReasonLength = 1000;
/** @type {Record<string, string | undefined>} */
const stateLabels = { Pending: "Waiting", Spent: "Ran" };

/** @param {Approval} approval */
export const renderStateBadge = (approval) => renderBadge(stateLabels[approval.state] ?? approval.state);
/** @param {Approval} approval */
export const isPending = (approval) => approval.state === "Pending";
/** @param {HoldKey} approval */
export const getApprovalPath = (approval) =>
  `approvals/${encodeURIComponent(approval.namespace)}/${encodeURIComponent(approval.id)}`;

/**
 * Renders one complete call, with buttons that belong to it alone. They follow its last argument.
 * @param {Approval} approval
 * @param {() => void} refresh Reloads the list of approvals.
 * @param {() => void} openNext
 */
export function createApprovalPanel(approval, refresh, openNext) {
  const stateBadge = h("span", "end");
  const expiry = h("span");
  const alert = createAlert("The decision failed");
  const status = h("p", { role: "status", tabindex: "-1" });
  const reasonInput = h("textarea", { name: "reason", rows: "1", maxlength: String(maxReasonLength) });
  const denyButton = createButton("danger", () => submitDecision(false), "Deny");
  const approveButton = createButton("primary", () => submitDecision(true), "Approve");
  const nextButton = createButton("", openNext, "Next waiting call");
  const decisionForm = h(
    "fieldset",
    "decision",
    h("label", {}, "Reason (optional; the model reads the reason for a denial)", reasonInput),
    h("div", "controls", denyButton, approveButton),
  );

  /** @param {boolean} approve */
  async function submitDecision(approve) {
    status.focus();
    decisionForm.disabled = true;
    try {
      await fetchJson(getApprovalPath(approval), undefined, {
        approve,
        uid: approval.uid,
        reason: reasonInput.value.trim(),
      });
      alert.report();
    } catch (error) {
      alert.report(error);
      decisionForm.disabled = false;
    }
    refresh();
  }

  /**
   * @param {Approval | undefined} current The call's entry in the latest list, if it has one.
   * @param {boolean} hasNext
   */
  function update(current, hasNext) {
    const isWaiting = current !== undefined && isPending(current);
    decisionForm.hidden = !isWaiting;
    nextButton.hidden = isWaiting || !hasNext;
    if (document.activeElement === status && alert.element.hidden) nextButton.focus();
    setChildren(stateBadge, current ? renderStateBadge(current) : renderBadge("Expired"));
    setChildren(expiry, formatExpiry(Date.parse(approval.expires)));
    if (status.textContent !== describeState(current)) setChildren(status, describeState(current));
  }

  const element = h(
    "div",
    "stack",
    h(
      "header",
      {},
      h("div", "line", h("h2", {}, renderToolName(approval)), renderBadge(approval.action), stateBadge),
      !!approval.description && h("p", { class: "description", title: "The tool's description" }, approval.description),
    ),
    h(
      "div",
      "columns",
      renderExplanation(approval),
      renderFields([
        ...listCallerFields(approval),
        { name: "Expires", value: expiry },
        { name: "Hold", value: approval.id },
      ]),
    ),
    h("section", {}, h("h3", {}, "Arguments"), renderArguments(approval)),
    alert.element,
    h("footer", {}, status, decisionForm, nextButton),
  );
  return { element, update, reasonInput, denyButton, approveButton };
}

/** @param {Approval} approval */
function renderExplanation({ guardrail, message, rule, labels }) {
  return h(
    "section",
    "explanation",
    h("h3", {}, guardrail ? "Held by a guardrail" : "Held by a rule"),
    renderFields([
      { name: "Guardrail", value: guardrail },
      { name: "Message", value: message },
      { name: "Session labels", value: labels.join(", ") },
      { name: "Rule", value: rule ? formatRule(rule) : "The sidecar did not report it." },
    ]),
  );
}

/** @param {string} rule ROLE/PERMISSION/INDEX, where INDEX is a field's name for a grant that is not a rule. */
function formatRule(rule) {
  const [role, permission, index] = rule.split("/");
  if (index === undefined) return rule;
  return `${/^\d+$/.test(index) ? `rules[${index}]` : index} of the permission ${permission}, in the role ${role}`;
}

const relativeTimeFormat = new Intl.RelativeTimeFormat(undefined, { style: "short" });

/** @param {number} expires */
function formatExpiry(expires) {
  const minutes = Math.ceil((expires - Date.now()) / 60_000);
  if (minutes <= 0) return dateTimeFormat.format(expires);
  const remaining =
    minutes < 120
      ? relativeTimeFormat.format(minutes, "minute")
      : relativeTimeFormat.format(Math.floor(minutes / 60), "hour");
  return `${dateTimeFormat.format(expires)}, ${remaining}`;
}

/** @param {Approval} [approval] */
function describeState(approval) {
  const by = approval?.decidedBy ? ` by ${approval.decidedBy}` : "";
  const reason = approval?.reason ? `\nReason: ${approval.reason}` : "";
  switch (approval?.state) {
    case "Pending":
      return "If you approve, the agent may run exactly this call, once.";
    case "Approved":
      return `Approved${by}. The agent may now run the call once.${reason}`;
    case "Spent":
      return `Approved${by}, and the call has run.${reason}`;
    case "Denied":
      return `Denied${by}. The call will not run.${reason}`;
    default:
      return "This call has expired or was withdrawn.";
  }
}
