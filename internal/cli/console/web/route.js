// The URL's fragment is VIEW?QUERY, and has all of a view's state. The history entry has its scroll position.

let renderedHash = "";

/** Returns the view's name and query, and makes the URL the one that saveQuery updates. */
export function readRoute() {
  renderedHash = location.hash;
  const [name, ...query] = location.hash.slice(1).split("?");
  return { name, query: new URLSearchParams(query.join("?")) };
}

/**
 * Applies changes to query, and writes it to the URL. An empty value removes its parameter.
 * @param {URLSearchParams} query
 * @param {Record<string, string | string[]>} changes
 * @param {"replaceState" | "pushState"} method
 */
export function saveQuery(query, changes, method = "replaceState") {
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of [values].flat()) {
      if (value !== "") query.append(name, value);
    }
  }
  // After a navigation, the previous view runs until the hashchange event.
  if (location.hash !== renderedHash) return;
  const view = renderedHash.split("?")[0] || "#approvals";
  history[method](history.state, "", query.size > 0 ? `${view}?${query}` : view);
  renderedHash = location.hash;
}

/**
 * Returns a copy of query with only the parameters that select calls.
 * @param {URLSearchParams} query
 */
export const getFilterQuery = (query) =>
  new URLSearchParams([...query].filter(([name]) => !["after", "paused", "open", "period"].includes(name)));

/**
 * Returns to the history entry's scroll position once the view is tall enough, and saves later positions.
 * @param {AbortSignal} signal
 */
export function trackScrollPosition(signal) {
  const savedTop = history.state?.scrollTop ?? 0;
  const observer = new ResizeObserver(() => {
    if (document.documentElement.scrollHeight - innerHeight < savedTop - 1) return;
    observer.disconnect();
    scrollTo(0, savedTop);
  });
  history.scrollRestoration = "manual";
  observer.observe(document.body);
  signal.addEventListener("abort", () => observer.disconnect());
  const savePosition = () => {
    observer.disconnect();
    if (location.hash === renderedHash) history.replaceState({ scrollTop: scrollY }, "");
  };
  addEventListener("click", savePosition, { signal, capture: true });
}
