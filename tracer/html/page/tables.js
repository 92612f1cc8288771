// The tables of totals: by call, by file, by peer, by request and by function.

import { FAILED, READS, UNFINISHED, WRITES } from "#trace";
import { bytes, duration, number, percent } from "#words";

/** @import { Column, Table } from "#grid" */
/** @import { CallTree, Profile } from "#profile" */
/** @import { Selection } from "#selection" */
/** @import { Store } from "#state" */

class Totals {
  count = 0;
  /** Every error, as `-c` counts them. */
  errors = 0;
  failed = 0;
  time = 0;
  longest = 0;
  read = 0;
  written = 0;

  /** @param {number} id Of a name or an object. */
  constructor(id) {
    this.id = id;
  }

  /**
   * @param {Selection} selection
   * @param {number} row
   */
  add(selection, row) {
    const { count, flags, time, longest } = selection.trace;
    const events = count[row] * selection.portion(row);
    this.count += events;
    if (flags[row] & FAILED) this.errors += events;
    if (selection.trace.isFailure(row)) this.failed += events;
    this.time += time[row] * selection.share(row);
    this.longest = Math.max(this.longest, longest[row]);
  }
}

/**
 * @param {Totals[]} all By id, with gaps.
 * @param {number} id
 */
function totalsOf(all, id) {
  all[id] ??= new Totals(id);
  return all[id];
}

/** @param {Totals[]} all */
const longestFirst = (all) => all.filter(Boolean).sort((one, other) => other.time - one.time);

/**
 * @param {string} title
 * @param {(it: Totals) => number} value
 * @param {(value: number) => string} format
 * @returns {Column<Totals>}
 */
const figure = (title, value, format) => ({
  title,
  width: "6.5em",
  value,
  text: (it) => (value(it) ? format(value(it)) : ""),
});

const TIME = {
  ...figure("Time", (it) => it.time, duration),
  width: "10em",
  hasBar: true,
};
const LONGEST = figure("Longest", (it) => it.longest, duration);

/** @type {Record<string, string>} */
const PREFIXES = { sent: "sent: ", function: "function: ", uring: "", vm_exit: "VM exit: " };

/**
 * The calls or the requests by name. As in `-c`, those that did not finish are left out.
 * @param {Store} store
 * @param {Selection} selection
 * @param {string} title
 * @param {string[]} kinds
 * @returns {Table<Totals>}
 */
export function tableOfNames(store, selection, title, kinds) {
  const { trace } = store;
  /** @type {Totals[]} */
  const all = [];
  for (const row of selection.rows(trace.namesOf(...kinds))) {
    if (trace.flags[row] & UNFINISHED) continue;
    totalsOf(all, trace.name[row]).add(selection, row);
  }
  const text = (/** @type {Totals} */ { id }) =>
    (PREFIXES[trace.names[id].kind] ?? "") + trace.names[id].name;
  return {
    columns: [
      { title, width: "minmax(8em, 36em)", text },
      figure("Count", (it) => it.count, number),
      figure("Errors", (it) => it.errors, number),
      TIME,
      figure("Mean", (it) => it.time / it.count, duration),
      LONGEST,
    ],
    items: longestFirst(all),
    open: ({ id }) =>
      store.set({ tab: "events", name: id, object: null, find: "", sort: "Duration" }),
  };
}

/**
 * @param {Store} store
 * @param {Selection} selection
 * @param {"File" | "Peer"} title
 * @returns {Table<Totals>}
 */
export function tableOfObjects(store, selection, title) {
  const { trace } = store;
  const { flags, object, objects, source, value } = trace;
  /** @type {Totals[]} */
  const all = [];
  for (const row of selection.rows(trace.namesOf("syscall"))) {
    if (flags[row] & UNFINISHED) continue;
    const moved = value[row] * selection.portion(row);
    const used = totalsOf(all, object[row]);
    used.add(selection, row);
    if (flags[row] & READS) used.read += moved;
    if (flags[row] & WRITES) used.written += moved;
    if (source[row]) {
      const copied = totalsOf(all, source[row]);
      if (copied !== used) copied.add(selection, row);
      copied.read += moved;
    }
  }
  const kind = title.toLowerCase();
  return {
    columns: [
      { title, width: "minmax(8em, 1fr)", text: (it) => objects[it.id].name },
      figure("Calls", (it) => it.count, number),
      figure("Failed", (it) => it.failed, number),
      figure("Read", (it) => it.read, bytes),
      figure("Written", (it) => it.written, bytes),
      TIME,
      LONGEST,
    ],
    items: longestFirst(all).filter((it) => objects[it.id].kind === kind),
    open: ({ id }) => store.set({ tab: "events", object: id, name: null, find: "", sort: "" }),
  };
}

/**
 * @param {Store} store
 * @param {CallTree} tree
 * @param {Profile} profile
 * @returns {Table<ReturnType<CallTree["functions"]>[number]>}
 */
export function tableOfFunctions(store, tree, profile) {
  const amount = (/** @type {number} */ weight) =>
    `${profile.format(weight)} · ${percent(weight, tree.root.total)}`;
  const [width, hasBar] = ["12em", true];
  return {
    columns: [
      { title: "Function", width: "minmax(8em, 1fr)", text: (it) => it.box.label },
      { title: "Module", width: "minmax(4em, 14em)", text: (it) => it.box.module },
      { title: "Itself", width, hasBar, value: (it) => it.self, text: (it) => amount(it.self) },
      { title: "In all", width, hasBar, value: (it) => it.total, text: (it) => amount(it.total) },
    ],
    items: tree.functions(),
    open: ({ box }) => store.set({ tab: "flame", find: box.label, path: [] }),
  };
}
