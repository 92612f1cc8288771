// The side panel with everything about one event: its arguments, its thread and its stack.

import { button, byId, element, fill } from "#dom";
import { codeColor } from "#flame";
import { UNFINISHED } from "#trace";
import { duration, inLines, moment } from "#words";

/** @import { Store } from "#state" */
/** @import { Trace } from "#trace" */

/** @param {Store} store */
export function showDetails(store) {
  const [{ trace }, panel] = [store, byId("detail")];
  store.watch(["event"], () => {
    const row = store.state.event;
    panel.hidden = row === null;
    if (row === null) return;
    const close = button("close", () => store.set({ event: null }), "×");
    close.ariaLabel = "Close the details";
    const text = trace.describe(row);
    const { kind } = trace.names[trace.name[row]];
    const isRequest = kind === "served" || kind === "sent";
    const said = isRequest ? inLines(text).join("\n") : text;
    const namesThreads = isRequest || kind === "sched" || kind === "signal";
    const zoom = () => store.selectEvent(row, { view: store.viewOf(row) });
    const terms = facts(trace, row).flatMap(([term, value]) =>
      value ? [element("dt", "", term), element("dd", "", value)] : [],
    );
    fill(
      panel,
      close,
      element("p", "said", ...(namesThreads ? withLinks(store, said) : [said])),
      element("dl", "", ...terms),
      button("", zoom, "Select and zoom"),
      stack(trace, trace.stack[row]),
    );
    panel.scrollTop = 0;
  });
}

/**
 * Makes a button of each thread that the text names, so that a chain of waits can be followed.
 * @param {Store} store
 * @param {string} text
 */
function withLinks(store, text) {
  const { trace, state } = store;
  const [began, ended] = [trace.began[state.event ?? 0], trace.ended[state.event ?? 0]];
  return text.split(/(?<=\s)([^\s/]+\/\d+)/).map((part) => {
    const thread = trace.header.threads.findIndex(
      ({ span }, it) =>
        span && span[0] <= ended && span[1] >= began && trace.threadName(it) === part,
    );
    return thread < 0 ? part : button("", () => store.set({ threads: [thread] }), part);
  });
}

/**
 * @param {Trace} trace
 * @param {number} row
 * @returns {[string, string | false][]}
 */
function facts(trace, row) {
  const [began, thread] = [trace.began[row], trace.thread[row]];
  const { pid, tid, command } = trace.header.threads[thread];
  const clock = new Date(trace.header.wall_ms + began / 1e6).toISOString();
  const unfinished = trace.flags[row] & UNFINISHED ? ", unfinished" : "";
  return [
    ["Took", trace.time[row] > 0 && duration(trace.time[row]) + unfinished],
    ["Longest", trace.count[row] > 1 && duration(trace.longest[row])],
    ["Began", `${moment(began)} s (${clock.slice(11, 23)} UTC)`],
    ["Thread", trace.threadName(thread) + (pid === tid ? "" : ` of ${pid}`)],
    ["Command", command],
  ];
}

/**
 * @param {Trace} trace
 * @param {number} leaf
 */
function stack(trace, leaf) {
  if (!leaf) {
    const hint = "This event has no stack. rtrace record -g records stacks.";
    return trace.header.lacks_stacks && element("p", "hint", hint);
  }
  const list = element("ol", "stack");
  for (let node = leaf; node; node = trace.caller[node]) {
    const [id, place] = trace.header.frames[trace.frame[node]];
    const [label, module, kind] = trace.header.functions[id];
    const where = element("span", "hint", place.replace(/^.*\//, "") || module);
    const item = element("li", "", label, " ", where);
    item.title = `${place} ${module}`;
    item.style.borderColor = `var(--${codeColor(kind)})`;
    list.append(item);
  }
  return list;
}
