/** @import { Field, CallSummary } from "../api.js" */
/** @import { Child } from "./dom.js" */
import { createButton, getElement, setChildren, h } from "./dom.js";
import { saveQuery } from "./route.js";

export const formatNumber = new Intl.NumberFormat().format;
export const timeFormat = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
export const dateTimeFormat = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  hourCycle: "h23",
});
const timestampFormat = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

/** @param {string} time */
export const renderTimestamp = (time) =>
  h("time", { datetime: time, title: time }, timestampFormat.format(new Date(time)));

/**
 * @param {string} title
 * @param {Child} description
 * @param {...Child} controls
 */
export const renderHeading = (title, description, ...controls) =>
  h(
    "div",
    "heading",
    h("div", {}, h("h1", {}, title), h("p", "muted", description)),
    h("div", "controls", ...controls),
  );

/**
 * @param {string} title
 * @param {...Child} advice
 */
export const renderEmptyState = (title, ...advice) => h("div", "empty", h("h2", {}, title), h("p", "muted", ...advice));

/**
 * Creates an element that displays an error, and is hidden while there is none.
 * @param {string} title
 */
export function createAlert(title) {
  const element = h("div", { class: "alert", role: "alert", hidden: "" });
  /** @param {unknown} [error] */
  const report = (error) => {
    const message = error instanceof Error ? error.message : String(error);
    element.hidden = error === undefined;
    // A screen reader would announce it again on each retry.
    if (element.lastChild?.textContent !== message) {
      setChildren(element, h("strong", {}, title), h("span", {}, message));
    }
  };
  return { element, report };
}

/** @type {Record<string, string | undefined>} */
const tones = {
  Allowed: "success",
  Approved: "success",
  Ran: "success",
  Held: "warning",
  Waiting: "warning",
  Denied: "danger",
  read: "info",
  write: "warning",
  delete: "danger",
};

/**
 * @param {string} text
 * @param {string} [toneKey] The word that selects the color.
 */
export const renderBadge = (text, toneKey = text) =>
  h("span", { class: "badge", "data-tone": tones[toneKey] ?? "" }, text);

/** @param {{server: string, tool: string}} call */
export const renderToolName = ({ server, tool }) =>
  h("span", "tool", server !== "" && h("bdi", "muted", tool ? `${server} / ` : server), h("bdi", {}, tool));

/** @param {(Field | {name: string, value: Child})[]} fields */
export const renderFields = (fields) =>
  h(
    "dl",
    "fields",
    ...fields.filter(({ value }) => value).flatMap(({ name, value }) => [h("dt", {}, name), h("dd", {}, value)]),
  );

/** @param {CallSummary} call */
export const renderSessionLink = (call) =>
  call.session !== "" && h("a", { href: `#session?${call.scope}` }, call.session);

/** @param {CallSummary} call */
export const listCallerFields = (call) => [
  { name: "Agent", value: call.agent },
  { name: "User", value: call.user },
  { name: "Session", value: renderSessionLink(call) },
];

// Longer text is displayed in full without highlighting, since an element for each token would stall the page.
const maxHighlightedLength = 32_000;

/**
 * Renders JSON text unchanged, and marks the escapes that stand for invisible characters.
 * @param {string} text
 */
export function renderJson(text) {
  if (text.length > maxHighlightedLength) return h("pre", {}, text);
  // Splitting on a group puts the matches at the odd indexes.
  const parts = text.split(/("(?:[^"\\]|\\.)*")/);
  return h(
    "pre",
    {},
    ...parts.map((part, i) =>
      i % 2 === 0
        ? part
        : h(
            "bdi",
            parts[i + 1].startsWith(":") ? "key" : "string",
            ...part
              .split(/(\\u[0-9a-f]{4}|\\.)/i)
              .map((piece) => (piece.startsWith("\\u") ? h("mark", { title: "An escaped character" }, piece) : piece)),
          ),
    ),
  );
}

/**
 * Opens a panel over the view. Escape closes it, and returns the focus.
 * @param {URLSearchParams} query
 * @param {string} key Identifies the content. It is the parameter "open" of the URL while the panel is open.
 * @param {Child} title
 * @param {...Child} content
 */
export function openDrawer(query, key, title, ...content) {
  const dialog = h("dialog", { class: "drawer", "aria-labelledby": "drawer-title", closedby: "any" });
  setChildren(
    dialog,
    h(
      "header",
      {},
      h("h2", { id: "drawer-title" }, title),
      createButton("", () => dialog.close(), "Close"),
    ),
    ...content,
  );
  dialog.addEventListener("close", () => {
    if (dialog.isConnected && query.get("open") === key) saveQuery(query, { open: "" });
    dialog.remove();
  });
  saveQuery(query, { open: key });
  getElement("view").append(dialog);
  dialog.showModal();
}
