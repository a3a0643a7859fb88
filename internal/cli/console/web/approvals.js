/** @import { Approval } from "../api.js" */
/** @import { HoldKey } from "./approval.js" */
import { createApprovalPanel, getApprovalPath, isPending, renderStateBadge } from "./approval.js";
import { renderPreview } from "./arguments.js";
import { createSignalRestarter, fetchJson, poll } from "./client.js";
import { createAlert, renderBadge, renderEmptyState, renderHeading, renderToolName } from "./components.js";
import { addArrowKeyNavigation, createButton, createKeyedList, getElement, h, isNarrow, setChildren } from "./dom.js";
import { saveQuery } from "./route.js";
import { addShortcuts } from "./shortcuts.js";

const pollIntervalMs = 2000;
const previewRowCount = 3;

/** @param {HoldKey} approval */
const getApprovalKey = (approval) => `${getApprovalPath(approval)}/${approval.uid}`;

/**
 * Fetches the approvals, and displays the number of pending ones in the navigation and the title.
 * @param {AbortSignal} signal
 */
export async function fetchApprovals(signal, search = "") {
  /** @type {Approval[]} */
  const list = await fetchJson(`approvals?${new URLSearchParams({ search })}`, signal);
  const count = list.filter(isPending).length;
  setChildren(getElement("waiting"), String(count)).hidden = count === 0;
  document.title = count > 0 ? `(${count}) Toolremit` : "Toolremit";
  return list;
}

/**
 * The URL names the open call, which changes only when the user selects another. So neither a refresh of the
 * list, a search nor the Back button can put a different call under Approve.
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function renderApprovals(query, signal) {
  const alert = createAlert("The held calls cannot be read");
  const restartListSignal = createSignalRestarter(signal);
  const restartCallSignal = createSignalRestarter(signal);
  const queue = createQueue(query, selectApproval, refresh);
  const paneContent = h("div");
  const pane = h(
    "div",
    { class: "card open-call", tabindex: "-1", role: "region", "aria-label": "The open call" },
    createButton("back", closeApproval, "All calls"),
    paneContent,
  );
  const inbox = h("div", { class: "inbox", hidden: "" }, queue.element, pane);
  const emptyState = h(
    "div",
    { class: "card", hidden: "" },
    renderEmptyState("No call is waiting", "A call that needs an approver appears here until someone decides it."),
  );
  /** @type {Approval[] | undefined} Oldest first. It is undefined until it has loaded. */
  let list;
  /** @type {{key: string, approval?: Approval, panel?: ReturnType<typeof createApprovalPanel>} | undefined} */
  let selected;

  /** @param {Approval} approval */
  const isSelected = (approval) => getApprovalKey(approval) === selected?.key;

  /**
   * Returns the nearest other waiting call that matches the search. It continues from the other end of the list.
   * @param {1 | -1} direction
   * @param {number} [startIndex] Defaults to the index of the open call.
   */
  function findAdjacent(direction, startIndex) {
    const ordered = (direction > 0 ? list : list?.toReversed()) ?? [];
    const index = startIndex ?? ordered.findIndex(isSelected);
    return [...ordered.slice(index + 1), ...ordered.slice(0, Math.max(index, 0))].find(
      (approval) => isPending(approval) && approval.matchesSearch,
    );
  }

  /** @type {(direction: 1 | -1, startIndex?: number) => void} */
  function selectAdjacent(direction, startIndex) {
    const adjacent = findAdjacent(direction, startIndex);
    if (adjacent) selectApproval(adjacent);
  }

  function render() {
    const first = findAdjacent(1);
    if (!selected && first && !isNarrow()) openApproval(first);
    queue.show(list ?? [], isSelected);
    selected?.panel?.update(list ? list.find(isSelected) : selected.approval, findAdjacent(1) !== undefined);
    inbox.hidden = !selected && !list?.length;
    pane.hidden = !selected;
    emptyState.hidden = !list || !inbox.hidden;
  }

  /** With selectsFirstMatch, it also opens the first match, unless the focus has left the search field by then. */
  function refresh(selectsFirstMatch = false) {
    const listSignal = restartListSignal();
    poll(listSignal, pollIntervalMs, alert.report, async () => {
      const latest = await fetchApprovals(listSignal, query.get("search") ?? "");
      listSignal.throwIfAborted();
      list = latest;
      render();
      if (selectsFirstMatch && document.activeElement === queue.searchInput) selectAdjacent(1, -1);
      selectsFirstMatch = false;
    });
  }

  /** @param {Approval} approval */
  function selectApproval(approval) {
    // On a narrow screen the call replaces the list, so Back returns to the list.
    openApproval(approval, selected || !isNarrow() ? "replaceState" : "pushState");
    render();
    scrollTo(0, 0);
    pane.focus({ preventScroll: true });
    queue.scrollToSelected();
  }

  function closeApproval() {
    const item = queue.getSelectedItem();
    restartCallSignal();
    selected = undefined;
    setChildren(paneContent);
    saveQuery(query, { namespace: "", id: "", uid: "" });
    render();
    item?.focus();
  }

  /** @type {(key: HoldKey, historyMethod?: "replaceState" | "pushState") => Promise<void>} */
  async function openApproval({ namespace, id, uid }, historyMethod) {
    const callAlert = createAlert("This call cannot be read");
    const callSignal = restartCallSignal();
    selected = { key: getApprovalKey({ namespace, id, uid }) };
    saveQuery(query, { namespace, id, uid }, historyMethod);
    setChildren(paneContent, callAlert.element);
    try {
      const path = `${getApprovalPath({ namespace, id, uid })}?${new URLSearchParams({ uid })}`;
      /** @type {Approval} */
      const approval = await fetchJson(path, callSignal);
      callSignal.throwIfAborted();
      selected.approval = approval;
      selected.panel = createApprovalPanel(approval, refresh, () => selectAdjacent(1));
      setChildren(paneContent, selected.panel.element);
      render();
    } catch (error) {
      callAlert.report(error);
    }
  }

  const requestedId = query.get("id");
  if (requestedId) {
    openApproval({ namespace: query.get("namespace") ?? "", id: requestedId, uid: query.get("uid") ?? "" });
  }
  refresh();
  addShortcuts(signal, pane, {
    j: () => selectAdjacent(1),
    k: () => selectAdjacent(-1),
    "/": () => queue.searchInput.focus(),
    r: () => selected?.panel?.reasonInput.focus(),
    A: () => selected?.panel?.approveButton.focus(),
    D: () => selected?.panel?.denyButton.focus(),
  });
  return [
    renderHeading("Approvals", "Calls that do not run until an approver allows them.", renderShortcutHelp()),
    alert.element,
    inbox,
    emptyState,
  ];
}

function renderShortcutHelp() {
  const labels = {
    j: "next",
    k: "previous",
    "/": "search",
    r: "reason",
    "Shift+A, Enter": "approve",
    "Shift+D, Enter": "deny",
  };
  const items = Object.entries(labels).map(([keys, label]) => h("span", {}, h("kbd", {}, keys), ` ${label}`));
  return h("p", "shortcuts line muted", ...items);
}

/**
 * Creates the list of held calls and its search field.
 * @param {URLSearchParams} query
 * @param {(approval: Approval) => void} onSelect
 * @param {(selectsFirstMatch: boolean) => void} onSearch
 */
function createQueue(query, onSelect, onSearch) {
  const items = addArrowKeyNavigation(h("ul", { "aria-label": "Held calls" }));
  const countLabel = h("p", { class: "muted", role: "status" });
  const searchInput = h("input", {
    type: "search",
    name: "search",
    placeholder: "Search names and arguments",
    "aria-label": "Search",
    autocomplete: "off",
    value: query.get("search") ?? "",
  });
  searchInput.addEventListener("input", () => {
    saveQuery(query, { search: searchInput.value.trim() });
    onSearch(false);
  });
  searchInput.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing) onSearch(true);
  });
  const showItems = createKeyedList(items, getApprovalKey, (/** @type {Approval} */ approval) =>
    h("li", {}, renderQueueItem(approval, onSelect)),
  );
  const getSelectedItem = () => /** @type {HTMLElement | null} */ (items.querySelector("[aria-current=true]"));

  /** @type {(list: Approval[], isSelected: (approval: Approval) => boolean) => void} */
  function show(list, isSelected) {
    const matches = list.filter((approval) => approval.matchesSearch);
    const waiting = matches.filter(isPending);
    const ordered = [...waiting, ...matches.filter((approval) => !isPending(approval)).reverse()];
    showItems(ordered);
    items.querySelectorAll("button").forEach((item, i) => (item.ariaCurrent = String(isSelected(ordered[i]))));
    const total = list.filter(isPending).length;
    const count = query.has("search") ? `${waiting.length} of ${total} waiting` : `${total} waiting`;
    if (countLabel.textContent !== count) setChildren(countLabel, count);
  }

  function scrollToSelected() {
    const item = getSelectedItem();
    if (item) items.scrollTop = item.offsetTop - (items.clientHeight - item.offsetHeight) / 2;
  }

  const element = h("div", "card queue", h("header", { role: "search" }, searchInput, countLabel), items);
  return { element, searchInput, show, getSelectedItem, scrollToSelected };
}

/**
 * @param {Approval} approval
 * @param {(approval: Approval) => void} onSelect
 */
function renderQueueItem(approval, onSelect) {
  const item = createButton(
    "plain",
    () => onSelect(approval),
    h(
      "span",
      "line",
      renderToolName(approval),
      h("bdi", "caller muted", approval.user || approval.agent),
      isPending(approval) ? approval.guardrail !== "" && renderBadge("guardrail", "Held") : renderStateBadge(approval),
    ),
    renderPreview(approval.preview.slice(0, previewRowCount)),
  );
  item.dataset.stop = "";
  item.title = approval.user ? `${approval.agent} for ${approval.user}` : approval.agent;
  return item;
}
