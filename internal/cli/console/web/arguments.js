/** @import { Arguments, FormField, MarkedText, PreviewField } from "../api.js" */
import { renderJson } from "./components.js";
import { h } from "./dom.js";

/** @param {MarkedText} text */
const renderMarkedText = (text) =>
  text.map((part, i) => (i % 2 === 0 ? part : h("mark", { title: "An invisible character" }, part)));

/**
 * Renders the most significant arguments.
 * @param {PreviewField[]} preview
 */
export const renderPreview = (preview) =>
  h(
    "span",
    "preview",
    ...preview.flatMap(({ name, text, omittedCount }) => [
      h("bdi", "muted", name),
      " ",
      h("bdi", "preview-value", ...renderMarkedText(text), !!omittedCount && ` and ${omittedCount} more`),
      " ",
    ]),
  );

/**
 * Renders all of a call's arguments as a form, with their JSON on request, or else only as JSON.
 * @param {Arguments} call
 */
export function renderArguments({ arguments: json, form }) {
  if (!json || json === "{}") return h("p", "note", "None.");
  if (!form?.length) return renderJson(json);
  const source = h("details", {}, h("summary", {}, "JSON"));
  source.addEventListener("toggle", () => source.append(renderJson(json)), { once: true });
  return h("div", "arguments", renderMembers(form), source);
}

/**
 * @param {FormField[]} members
 * @returns {HTMLElement}
 */
const renderMembers = (members) =>
  h(
    "dl",
    "form",
    ...members.flatMap((member) => [
      h("dt", {}, h("bdi", {}, ...renderMarkedText(member.name))),
      h("dd", {}, renderValue(member)),
    ]),
  );

/**
 * Each value has its own border, so that its lines cannot be mistaken for other arguments.
 * @param {FormField} field
 * @returns {HTMLElement}
 */
function renderValue({ kind, text = [], children = [] }) {
  switch (kind) {
    case "object":
      return renderMembers(children);
    case "array":
      return h("ol", "elements", ...children.map((child) => h("li", {}, renderValue(child))));
    default:
      return h("div", { class: "value", "data-kind": kind }, ...renderMarkedText(text));
  }
}
