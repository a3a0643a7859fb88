/** @import { Cell, Column, Grid, Row, Matrix } from "../api.js" */
import { fetchJson } from "./client.js";
import { createButton, setChildren, h, addArrowKeyNavigation } from "./dom.js";
import { createSelectFilter, createFilterForm, createTextFilter } from "./filters.js";
import {
  createAlert,
  renderBadge,
  openDrawer,
  renderEmptyState,
  renderFields,
  renderHeading,
  renderToolName,
} from "./components.js";

/**
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function renderMatrix(query, signal) {
  const alert = createAlert("The policy cannot be read");
  const body = h("div", "stack");
  /** @type {Matrix | undefined} */
  let table;

  function render() {
    if (!table) return;
    const grids = table.grids.map((each) => renderGrid(each, query)).filter((each) => each !== undefined);
    setChildren(
      body,
      table.warning !== "" && h("p", "warning", table.warning),
      grids.length > 0
        ? h(
            "p",
            "muted",
            "A * means that a condition or a guardrail restricts some calls. (user) and (approver) say who confirms " +
              "first, and [limit] that a limit may apply. Choose a grant to see the details.",
          )
        : h("div", "card", renderEmptyMatrix(table)),
      ...grids,
    );
  }

  async function load() {
    try {
      table = await fetchJson("matrix", signal);
      alert.report();
      render();
      const openCell = [...body.querySelectorAll("button")].find((cell) => cell.dataset.key === query.get("open"));
      openCell?.focus();
      openCell?.click();
    } catch (error) {
      table = undefined;
      alert.report(error);
      setChildren(body);
    }
  }

  load();
  return [
    renderHeading(
      "Permissions",
      "Which agents, in which roles, may use which tools.",
      createButton("", load, "Reload"),
    ),
    createFilterForm(
      query,
      render,
      createTextFilter("agent", "Agent or role", "Part of a name"),
      createTextFilter("tool", "Server or tool", "Part of a name"),
      createSelectFilter("action", "Action", { "": "Any", read: "read", write: "write", delete: "delete" }),
      createSelectFilter("show", "Show", { "": "All tools", granted: "Granted tools" }),
    ),
    alert.element,
    body,
  ];
}

/** @param {Matrix} table */
function renderEmptyMatrix(table) {
  if (table.noPolicy) {
    return renderEmptyState(
      "No policy to show",
      "A state directory contains no policy. Name your manifests too: ",
      h("code", {}, "remit ui --state DIR -f policy/"),
    );
  }
  return table.grids.length === 0
    ? renderEmptyState(
        "No agent has a role",
        "An AgentRole gives a ServiceAccount its permissions. Until one does, every call is denied.",
      )
    : renderEmptyState("Nothing matches", h("a", { href: "#matrix" }, "Clear the filters"));
}

/**
 * Makes a name compare equal to its copy from the table, which has spaces around the slash.
 * @param {string} text
 */
const normalizeName = (text) => text.toLowerCase().replaceAll(" / ", "/");

/**
 * Returns row with only the grants of action, or unchanged if action is null.
 * @param {Row} row
 * @param {string | null} action
 * @returns {Row}
 */
function filterRowByAction(row, action) {
  if (!action) return row;
  /** @type {Row["cells"]} */
  const cells = {};
  /** @param {{action: string}} item */
  const hasAction = (item) => item.action === action;
  for (const [index, cell] of Object.entries(row.cells)) {
    if (cell?.grants.some(hasAction)) {
      cells[Number(index)] = { summaries: cell.summaries.filter(hasAction), grants: cell.grants.filter(hasAction) };
    }
  }
  return { ...row, cells };
}

/**
 * @param {Grid} grid
 * @param {URLSearchParams} query
 */
function renderGrid({ namespace, columns, rows }, query) {
  /** @type {(filter: string, text: string) => boolean} */
  const matches = (filter, text) => normalizeName(text).includes(normalizeName(query.get(filter) ?? ""));
  const visibleColumns = [...columns.entries()].filter(([, column]) =>
    matches("agent", `${namespace}/${column.agent} as ${column.role}`),
  );
  const visibleRows = rows
    .map((row) => filterRowByAction(row, query.get("action")))
    .filter(
      (row) =>
        matches("tool", `${row.server}/${row.tool}`) &&
        ((!query.get("show") && !query.get("action")) || visibleColumns.some(([i]) => row.cells[i])),
    );
  if (visibleColumns.length === 0 || visibleRows.length === 0) return undefined;
  const body = h("tbody");
  for (const row of visibleRows) {
    body.append(
      h(
        "tr",
        {},
        h("th", { scope: "row" }, renderToolName(row)),
        ...visibleColumns.map(([i, column]) => {
          const cell = row.cells[i];
          return h(
            "td",
            {},
            cell
              ? renderCell(query, cell, { namespace, ...row, ...column })
              : h("span", { class: "none", role: "img", "aria-label": "Not granted" }, "–"),
          );
        }),
      ),
    );
  }
  return h(
    "div",
    "card scroll grid",
    h(
      "table",
      { "aria-label": `Permissions in ${namespace}` },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          h("th", { scope: "col" }, h("span", "strong", namespace), h("small", {}, "namespace")),
          ...visibleColumns.map(([, column]) =>
            h("th", { scope: "col" }, h("span", "strong", column.agent), h("small", {}, `as ${column.role}`)),
          ),
        ),
      ),
      addArrowKeyNavigation(body),
    ),
  );
}

/**
 * @param {URLSearchParams} query
 * @param {Cell} cell
 * @param {Row & Column & {namespace: string}} position
 */
function renderCell(query, cell, { namespace, agent, role, server, tool }) {
  const key = [namespace, agent, role, server, tool].join("/");
  const openGrants = () =>
    openDrawer(
      query,
      key,
      renderToolName({ server, tool }),
      h(
        "div",
        "stack",
        h("p", "muted", `${agent}, as ${role}, may make a call that one of these grants allows.`),
        ...cell.grants.map((grant) => h("div", "card stack", renderFields(grant.fields))),
      ),
    );
  const badges = cell.summaries.map(({ action, text }) => renderBadge(text, action));
  const element = createButton("plain line", openGrants, ...badges);
  element.dataset.stop = "";
  element.dataset.key = key;
  return element;
}
