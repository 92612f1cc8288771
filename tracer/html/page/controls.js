// The buttons and keys that work anywhere on the page: zoom, selection, theme, help and layout.

import { repaintInNewColors } from "#canvas";
import { button, byId, clamp, element, fill, onDrag, onKeys } from "#dom";
import { TABS } from "#panes";
import { withMargin } from "#state";
import { lackOf } from "#summary";
import { duration, moment, plural } from "#words";

/** @import { Panes } from "#panes" */
/** @import { Store } from "#state" */
/** @import { Timeline } from "#timeline" */

/**
 * Each colour of the timeline, its meaning, and the kind of event that it needs.
 * @type {[string, string, string][]}
 */
const LEGEND = [
  ["running", "running", "sched"],
  ["ready", "waits for a CPU", "sched"],
  ["stuck", "uninterruptible", "sched"],
  ["asleep", "asleep", "sched"],
  ["request", "request", "served"],
  ["sent", "sent", "sent"],
  ["file", "file", "syscall"],
  ["peer", "socket", "syscall"],
  ["call", "other call", "syscall"],
  ["waiting", "waiting call", "syscall"],
  ["failed", "failed", "syscall"],
  ["function", "function", "function"],
  ["fault", "fault", "fault"],
  ["heap", "allocation", "heap"],
];

/** @param {Store} store */
function showLegend({ trace }) {
  const shown = LEGEND.filter(([, , kind]) => trace.has(kind));
  if (trace.has("sample") && !trace.has("sched")) shown.unshift(["running", "sample", ""]);
  const entries = shown.map(([color, text]) => {
    const entry = element("span", "key", text);
    entry.style.setProperty("--key", `var(--${color})`);
    return entry;
  });
  fill(byId("legend"), ...entries, lackOf(trace, "waits"));
}

/** @param {Store} store */
function showSelection(store) {
  const { span, threads } = store.state;
  const who =
    threads.length === 1 ? store.trace.threadName(threads[0]) : plural(threads.length, "thread");
  const when = span && `${duration(span[1] - span[0])} from ${moment(span[0])} s`;
  fill(
    byId("selection"),
    threads.length > 0 && button("chip", () => store.set({ threads: [] }), who),
    when ? button("chip", () => store.set({ span: null }), when) : undefined,
  );
}

/** @param {Store} store */
function followTheme(store) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (store.state.theme ? store.state.theme === "dark" : system.matches);
  const apply = () => {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    repaintInNewColors();
  };
  store.watch(["theme"], apply);
  system.addEventListener("change", apply);
  return () => store.set({ theme: isDark() ? "light" : "dark" });
}

/** Lets the line between the timeline and the tabs be moved. */
function followDivider() {
  const [divider, upper] = [byId("divider"), byId("lanes")];
  const resize = (/** @type {number} */ height) => {
    upper.style.flexBasis = `${clamp(height, 40, innerHeight - 200)}px`;
    upper.style.maxHeight = "none";
  };
  onDrag(divider, (down) => {
    const height = upper.clientHeight;
    return (now) => resize(height + now.clientY - down.clientY);
  });
  const by = (/** @type {number} */ pixels) => () => resize(upper.clientHeight + pixels);
  onKeys(divider, { ArrowUp: by(-60), ArrowDown: by(60) });
  return { "[": by(-120), "]": by(120) };
}

/**
 * @param {Store} store
 * @param {Timeline} timeline
 * @param {Panes} panes
 */
export function connectControls(store, timeline, panes) {
  showLegend(store);
  store.watch(["span", "threads"], () => showSelection(store));
  const order = /** @type {HTMLSelectElement} */ (byId("order"));
  order.onchange = () => store.set({ order: order.value });
  store.watch(["order"], () => {
    order.value = store.state.order || timeline.usualOrder;
  });
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  /** @type {Record<string, () => void>} */
  const actions = {
    "+": () => timeline.zoom(0.5),
    "=": () => timeline.zoom(0.5),
    "-": () => timeline.zoom(2),
    0: () => store.set({ view: [0, store.trace.end] }),
    z: () => store.state.span && store.set({ view: withMargin(store.state.span) }),
    v: () => store.set({ span: store.state.view }),
    e: () => store.state.event !== null && store.selectEvent(store.state.event),
    l: () => byId("lanes").focus(),
    t: followTheme(store),
    "/": () => panes.focusSearch(),
    "?": () => help.showModal(),
    Escape: () => (help.open ? help.close() : store.set({ span: null, threads: [], event: null })),
    ...followDivider(),
  };
  TABS.forEach((_, index) => {
    actions[index + 1] = () => {
      panes.open(index);
      panes.focus();
    };
  });
  onKeys(document.documentElement, actions);
  for (const control of document.querySelectorAll("button[data-key]")) {
    control.addEventListener("click", actions[control.getAttribute("data-key") ?? ""]);
  }
}
