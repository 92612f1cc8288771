// Adds up the selected events by their stacks.

import { bytes, duration, number } from "#words";

/** @import { Selection } from "#selection" */
/** @import { Source, Trace } from "#trace" */

/**
 * @typedef {object} Profile
 * @property {string} key As `--profile` spells it, or the name of a further sampled event.
 * @property {string} title
 * @property {Source} source
 * @property {string} noun What is counted.
 * @property {Uint8Array} names Which events count.
 * @property {(selection: Selection, row: number) => number} weigh
 * @property {(value: number) => string} format
 */

/** @type {Profile["weigh"]} */
const byValue = (it, row) => it.trace.value[row] * it.portion(row);

/**
 * Every profile that a trace could have, with those that this one has first.
 * @param {Trace} trace
 * @returns {Profile[]}
 */
export function profilesOf(trace) {
  /** @type {(kind: string, test: (name: string) => boolean) => Uint8Array} */
  const names = (kind, test) =>
    Uint8Array.from(trace.names, (it) => Number(it.kind === kind && test(it.name)));
  const sampled = trace.names.filter((it) => it.kind === "sample");
  const events = sampled.length ? sampled.map((it) => it.name) : [""];
  /** @type {Profile[]} */
  const all = [
    ...events.map((event, index) => {
      const isClock = !event || trace.header.clocks.includes(event);
      return /** @type {const} */ ({
        key: index ? event : "cpu",
        title: isClock && !index ? "CPU" : event,
        source: "samples",
        noun: "sample",
        names: names("sample", (it) => it === event),
        weigh: byValue,
        format: isClock ? duration : number,
      });
    }),
    {
      key: "blocked",
      title: "Blocked time",
      source: "waits",
      noun: "wait",
      names: names("sched", (it) => it !== "preempted"),
      weigh: (it, row) => it.blocked(row),
      format: duration,
    },
    {
      key: "heap",
      title: "Heap held at the end",
      source: "heap",
      noun: "sample",
      names: trace.namesOf("held"),
      weigh: byValue,
      format: bytes,
    },
    {
      key: "allocs",
      title: "Heap allocated",
      source: "heap",
      noun: "sample",
      names: trace.namesOf("heap"),
      weigh: byValue,
      format: bytes,
    },
    {
      key: "faults",
      title: "Page faults",
      source: "faults",
      noun: "fault",
      names: trace.namesOf("fault"),
      weigh: (it, row) => it.trace.count[row] * it.portion(row),
      format: number,
    },
  ];
  const isEmpty = (/** @type {Profile} */ it) => Number(!it.names.includes(1));
  return all.sort((one, other) => isEmpty(one) - isEmpty(other));
}

/** A box of the flame graph. Under the root come the threads' names, and then functions. */
export class Box {
  /** @type {Map<number, Box>} */
  children = new Map();
  total = 0;
  self = 0;
  depth = 0;
  /** The weight to the left of this box. */
  offset = 0;

  /**
   * @param {Box | undefined} parent
   * @param {number} key A function's number, or that of the first thread of this name.
   * @param {string} label
   */
  constructor(parent, key, label, module = "", kind = "") {
    this.parent = parent;
    this.key = key;
    this.label = label;
    this.module = module;
    this.kind = kind;
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** @param {string} text */
  matches(text) {
    return text !== "" && this.label.toLowerCase().includes(text.toLowerCase());
  }

  /** The children from left to right. */
  sorted() {
    return [...this.children.values()].sort((a, b) => b.total - a.total);
  }
}

export class CallTree {
  root = new Box(undefined, 0, "all");
  /** Each box comes after its parent. */
  boxes = [this.root];
  count = 0;
  hasStacks = false;

  /**
   * @param {Selection} selection
   * @param {Profile} profile
   */
  constructor(selection, profile) {
    const { trace } = selection;
    this.trace = trace;
    /** @type {Map<string, number>} */
    const firstOfName = new Map();
    const groupOf = trace.header.threads.map(({ name }, thread) => {
      if (!firstOfName.has(name)) firstOfName.set(name, thread);
      return firstOfName.get(name) ?? thread;
    });
    /** @type {Map<number, Box>[]} For each name of a thread, the box of each node. */
    const known = [];
    for (const row of selection.rows(profile.names)) {
      const group = groupOf[trace.thread[row]];
      const { name } = trace.header.threads[group];
      known[group] ??= new Map([[0, this.#child(this.root, group, [name])]]);
      const box = this.#boxOf(trace.stack[row], known[group]);
      box.self += profile.weigh(selection, row);
      this.count += trace.count[row] * selection.portion(row);
      this.hasStacks ||= trace.stack[row] !== 0;
    }
    for (const box of this.boxes.toReversed()) {
      box.total += box.self;
      if (box.parent) box.parent.total += box.total;
    }
    for (const box of this.boxes) {
      let { offset } = box;
      for (const child of box.sorted()) {
        child.offset = offset;
        offset += child.total;
      }
    }
  }

  /**
   * @param {Box} parent
   * @param {number} key
   * @param {string[]} about Its label, module and kind.
   */
  #child(parent, key, [label, module, kind]) {
    let box = parent.children.get(key);
    if (!box) {
      box = new Box(parent, key, label, module, kind);
      parent.children.set(key, box);
      this.boxes.push(box);
    }
    return box;
  }

  /**
   * @param {number} leaf
   * @param {Map<number, Box>} known
   */
  #boxOf(leaf, known) {
    const { trace } = this;
    const missing = [];
    let box = known.get(leaf);
    for (let node = leaf; !box; box = known.get(node)) {
      missing.push(node);
      node = trace.caller[node];
    }
    for (const node of missing.reverse()) {
      const key = trace.functionOf(node);
      box = this.#child(box, key, trace.header.functions[key]);
      known.set(node, box);
    }
    return box;
  }

  /**
   * The weight of the stacks that have a box whose label has `text`.
   * @param {string} text
   */
  weightWith(text) {
    const isFound = new Set();
    let sum = 0;
    for (const box of this.boxes) {
      if (!isFound.has(box.parent) && !box.matches(text)) continue;
      isFound.add(box);
      sum += box.self;
    }
    return sum;
  }

  /** Each function's own weight, and its weight with all that it calls. The heaviest is first. */
  functions() {
    /** @type {Map<number, {box: Box, self: number, total: number, reach: number}>} */
    const sums = new Map();
    const waiting = this.root.sorted().reverse();
    for (let box = waiting.pop(); box; box = waiting.pop()) {
      for (const child of box.sorted().reverse()) waiting.push(child);
      if (box.depth < 2) continue;
      const sum = sums.get(box.key) ?? { box, self: 0, total: 0, reach: 0 };
      sums.set(box.key, sum);
      // Boxes come from left to right, so a recursive call lies within the reach of its caller.
      const reach = box.offset + box.total;
      sum.total += Math.max(reach - Math.max(box.offset, sum.reach), 0);
      sum.reach = Math.max(sum.reach, reach);
      sum.self += box.self;
    }
    return [...sums.values()].sort((a, b) => b.self - a.self || b.total - a.total);
  }
}
