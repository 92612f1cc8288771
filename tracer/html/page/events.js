// The list of events.

import { search } from "#search";
import { duration, moment } from "#words";

/** @import { Table } from "#grid" */
/** @import { Selection } from "#selection" */
/** @import { Store } from "#state" */

/**
 * @param {Store} store
 * @param {Selection} selection
 * @returns {Table<number>}
 */
export function tableOfEvents(store, selection) {
  const { trace, state } = store;
  const names = Uint8Array.from(trace.names, ({ kind }, id) =>
    Number(kind !== "held" && (state.name ?? id) === id),
  );
  let rows = selection.rows(names);
  if (state.object !== null) {
    const isOn = (/** @type {number} */ row) =>
      trace.object[row] === state.object || trace.source[row] === state.object;
    rows = rows.filter(isOn);
  }
  const found = search(trace, rows, state.find);
  return {
    columns: [
      {
        title: "Began",
        width: "7em",
        value: (row) => trace.began[row],
        text: (row) => moment(trace.began[row]),
      },
      {
        title: "Thread",
        width: "12em",
        isFixed: true,
        text: (row) => trace.threadName(trace.thread[row]),
      },
      {
        title: "Duration",
        width: "7em",
        value: (row) => trace.longest[row],
        text: (row) => (trace.time[row] ? duration(trace.longest[row]) : ""),
      },
      {
        title: "Event",
        width: "minmax(0, 1fr)",
        isFixed: true,
        text: (row) => trace.describe(row),
      },
    ],
    items: Array.from(found),
    current: state.event ?? undefined,
    first: state.sort ? undefined : found.find((row) => trace.began[row] >= state.view[0]),
    classOf: (row) => (trace.isFailure(row) ? "event failed" : "event"),
    visit: (row) => store.showEvent(row),
    open: (row) => store.set({ view: store.viewOf(row) }),
  };
}
