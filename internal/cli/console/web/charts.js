/** @import { Bucket, Counts, ToolDenials, TopDenials } from "../api.js" */
import { fetchJson, createSignalRestarter, poll } from "./client.js";
import { setChildren, h, createKeyedList, addArrowKeyNavigation } from "./dom.js";
import { createCallFilters, createSelectFilter, createFilterForm } from "./filters.js";
import {
  createAlert,
  timeFormat,
  dateTimeFormat,
  renderEmptyState,
  renderHeading,
  formatNumber,
  renderToolName,
} from "./components.js";
import { getFilterQuery } from "./route.js";

/** @typedef {"allowed" | "held" | "denied"} Series */

const seriesLabels = { allowed: "Allowed", held: "Held", denied: "Denied" };
const verdicts = { allowed: "allow", held: "hold", denied: "deny" };
const periods = { "1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days" };
const formatPercent = new Intl.NumberFormat(undefined, { style: "percent", maximumFractionDigits: 1 }).format;
/** @type {Series[]} */
const allSeries = ["allowed", "held", "denied"];

/**
 * @param {Bucket[]} buckets
 * @param {Series[]} series
 */
const sumSeries = (buckets, series) =>
  buckets.flatMap((bucket) => series.map((name) => bucket[name])).reduce((a, b) => a + b, 0);

/**
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function renderCharts(query, signal) {
  if (!Object.hasOwn(periods, query.get("period") ?? "")) query.set("period", "24h");
  const alert = createAlert("The audit trail cannot be read");
  const restartSignal = createSignalRestarter(signal);
  const tiles = h("div", "tiles");
  const calls = createBarChart("Calls", allSeries);
  const denials = createBarChart("Denials", ["denied"]);
  const holds = createBarChart("Holds", ["held"]);
  const charts = [calls, denials, holds];
  const top = createTopDenials();
  const dashboard = h(
    "div",
    { class: "dashboard", hidden: "" },
    tiles,
    ...charts.map((chart) => chart.element),
    top.element,
  );
  const emptyState = h(
    "div",
    { class: "card", hidden: "" },
    renderEmptyState(
      "No calls in this period",
      "Try a longer period, or fewer filters. A filter matches a whole name.",
    ),
  );

  function load() {
    const current = restartSignal();
    const filter = getFilterQuery(query);
    dashboard.ariaBusy = "true";
    poll(current, 15_000, alert.report, async () => {
      /** @type {[Counts, TopDenials]} */
      const [counts, denied] = await Promise.all([
        fetchJson(`counts?${query}`, current),
        fetchJson(`denials?${query}`, current),
      ]);
      const total = sumSeries(counts.buckets, allSeries);
      dashboard.ariaBusy = "false";
      dashboard.hidden = total === 0;
      emptyState.hidden = total > 0;
      setChildren(
        tiles,
        renderTile("Calls", total, ""),
        ...allSeries.map((name) => {
          const count = sumSeries(counts.buckets, [name]);
          return renderTile(renderLegend(name), count, formatPercent(count / total));
        }),
      );
      for (const chart of charts) chart.show(counts, filter);
      top.show(denied);
    });
  }

  load();
  return [
    renderHeading("Charts", "How much agents call, and what is denied. Choose a bar to see its calls."),
    createFilterForm(query, load, ...createCallFilters(), createSelectFilter("period", "Period", periods)),
    alert.element,
    dashboard,
    emptyState,
  ];
}

/** @param {Series} name */
const renderLegend = (name) => h("span", "legend", h("i", name), seriesLabels[name]);

/**
 * @param {Node | string} label
 * @param {number} count
 * @param {string} share
 */
const renderTile = (label, count, share) =>
  h("div", "card tile", h("div", "muted", label), h("strong", {}, formatNumber(count)), h("span", "muted", share));

/**
 * Returns the end of an axis that has four round steps and includes maximum.
 * @param {number} maximum
 */
function computeAxisMaximum(maximum) {
  const minimumStep = Math.max(1, maximum / 4);
  const unit = Math.ceil(10 ** Math.floor(Math.log10(minimumStep)) / 2);
  return 4 * Math.ceil(minimumStep / unit) * unit;
}

/**
 * @param {string} title
 * @param {Series[]} series In stacking order, from the bottom of a bar.
 */
function createBarChart(title, series) {
  const scale = h("div", { class: "scale", "aria-hidden": "true" });
  const times = h("div", { class: "times", "aria-hidden": "true" });
  const bars = addArrowKeyNavigation(h("ol", { class: "bars", "aria-label": title }));
  const unit = h("span", "muted");
  const showBars = createKeyedList(
    bars,
    (/** @type {Bucket & {top: number, href: string}} */ bar) => bar.start,
    (bar) =>
      h(
        "li",
        {},
        h(
          "a",
          { href: bar.href, "data-stop": "" },
          ...series
            .filter((name) => bar[name] > 0)
            .map((name) => {
              const part = h("i", name);
              part.style.height = `${(100 * bar[name]) / bar.top}%`;
              return part;
            }),
          h(
            "span",
            "tooltip",
            h("strong", {}, dateTimeFormat.format(new Date(bar.start))),
            ...series.map((name) => h("span", "line", renderLegend(name), h("span", "end", formatNumber(bar[name])))),
          ),
        ),
      ),
  );

  /**
   * @param {Counts} counts
   * @param {URLSearchParams} filter
   */
  function show({ buckets, stepMs }, filter) {
    const top = computeAxisMaximum(Math.max(...buckets.map((bucket) => sumSeries([bucket], series))));
    const minutes = stepMs / 60_000;
    setChildren(
      unit,
      minutes > 60 ? `per ${minutes / 60} hours` : minutes > 1 ? `per ${minutes} minutes` : "per minute",
    );
    setChildren(scale, ...[4, 3, 2, 1, 0].map((step) => h("span", {}, formatNumber((top * step) / 4))));
    setChildren(
      times,
      ...[0, 1, 2, 3, 4, 5].map((sixth) =>
        h(
          "span",
          {},
          (minutes > 60 ? dateTimeFormat : timeFormat).format(
            Date.parse(buckets[0].start) + (stepMs * buckets.length * sixth) / 6,
          ),
        ),
      ),
    );
    showBars(
      buckets.map((bucket) => {
        const link = new URLSearchParams(filter);
        link.set("since", bucket.start);
        link.set("until", new Date(Date.parse(bucket.start) + stepMs).toISOString());
        if (series.length === 1) link.set("verdict", verdicts[series[0]]);
        return { ...bucket, top, href: `#timeline?${link}` };
      }),
    );
  }

  const header = h("header", "line", h("h2", {}, title), unit, h("span", "line end", ...series.map(renderLegend)));
  return { show, element: h("section", "card stack chart", header, h("div", "plot", scale, bars, times)) };
}

function createTopDenials() {
  const list = addArrowKeyNavigation(h("ol", "ranking"));
  const sampleLabel = h("span", "muted");
  const showList = createKeyedList(
    list,
    (/** @type {ToolDenials} */ item) => `${item.server}/${item.tool}`,
    (item) =>
      h(
        "li",
        {},
        h(
          "a",
          { href: `#timeline?${item.query}`, "data-stop": "" },
          renderToolName(item),
          h("strong", {}, formatNumber(item.count)),
          h("span", "muted", item.reasons.join(", ")),
        ),
      ),
  );
  /** @param {TopDenials} denials */
  function show({ top, sample, isPartial }) {
    const count = `${formatNumber(sample)} ${sample === 1 ? "denial" : "denials"}`;
    setChildren(sampleLabel, isPartial ? `of the last ${count}` : `of ${count}`);
    showList(top);
  }
  return {
    show,
    element: h("section", "card stack top-denials", h("header", "line", h("h2", {}, "Most denied"), sampleLabel), list),
  };
}
