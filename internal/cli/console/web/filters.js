import { h, isNarrow } from "./dom.js";
import { saveQuery } from "./route.js";

/**
 * @param {string} name
 * @param {string} label
 * @param {string} placeholder
 */
export const createTextFilter = (name, label, placeholder = "Any") =>
  h("label", {}, label, h("input", { name, type: "search", placeholder, autocomplete: "off", spellcheck: "false" }));

/**
 * @param {string} name
 * @param {string} label
 * @param {Record<string, string>} options
 */
export const createSelectFilter = (name, label, options) =>
  h(
    "label",
    {},
    label,
    h("select", { name }, ...Object.entries(options).map(([value, text]) => h("option", { value }, text))),
  );

export const createCallFilters = () =>
  ["Agent", "User", "Session", "Server", "Tool"].map((label) => createTextFilter(label.toLowerCase(), label));

export const createTimeFilters = () =>
  Object.entries({ since: "From", until: "Until" }).map(([name, label]) =>
    h("label", "time-filter", label, h("input", { name, type: "datetime-local" })),
  );

/**
 * Converts an RFC 3339 time to the value of a datetime-local input.
 * @param {string} text
 */
function formatLocalTime(text) {
  const time = new Date(text);
  if (Number.isNaN(time.getTime())) return "";
  return new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/** @param {HTMLInputElement | HTMLSelectElement} input */
function readInput(input) {
  const time = input.type === "datetime-local" && new Date(input.value).toJSON();
  return time || input.value.trim();
}

/**
 * Creates a form that keeps query and the URL synchronized with its fields. On a narrow screen it can be collapsed.
 * @param {URLSearchParams} query
 * @param {() => void} onChange
 * @param {...HTMLElement} labels
 */
export function createFilterForm(query, onChange, ...labels) {
  const form = h("form", { class: "filters", role: "search" }, ...labels);
  const summary = h("summary");
  const inputs = [.../** @type {NodeListOf<HTMLInputElement | HTMLSelectElement>} */ (form.querySelectorAll("[name]"))];
  const updateSummary = () => {
    const count = inputs.filter((input) => query.has(input.name)).length;
    summary.textContent = count > 0 ? `Filters (${count})` : "Filters";
  };
  for (const input of inputs) {
    const value = query.get(input.name) ?? input.value;
    input.value = input.type === "datetime-local" ? formatLocalTime(value) : value;
    const applyValue = () => {
      if (!form.isConnected) return;
      saveQuery(query, { [input.name]: readInput(input) });
      updateSummary();
      onChange();
    };
    let debounceTimer = 0;
    input.addEventListener("input", () => {
      clearTimeout(debounceTimer);
      debounceTimer = setTimeout(applyValue, input instanceof HTMLSelectElement ? 0 : 300);
    });
  }
  form.addEventListener("submit", (event) => event.preventDefault());
  updateSummary();
  const element = h("details", "filter-panel", summary, form);
  element.open = !isNarrow();
  return element;
}
