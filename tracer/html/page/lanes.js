// Sorts each thread's events into the tracks of its lane, and puts the lanes in order.

import { Coverage, firstAtLeast, Spans } from "#tracks";

/** @import { Trace } from "#trace" */

/**
 * The tracks of a lane, from the top. Events that overlap get up to `lines` lines.
 * @type {{kinds: string[], height: number, lines: number}[]}
 */
const TRACKS = [
  { kinds: ["served"], height: 13, lines: 2 },
  { kinds: ["sent"], height: 13, lines: 1 },
  { kinds: ["function", "uring", "vm_exit"], height: 13, lines: 6 },
  { kinds: ["sched"], height: 10, lines: 1 },
  { kinds: ["syscall"], height: 13, lines: 1 },
  { kinds: ["sample"], height: 3, lines: 1 },
  { kinds: ["fault"], height: 3, lines: 1 },
  { kinds: ["heap"], height: 3, lines: 1 },
  { kinds: ["signal", "fork", "exec", "exit", "probe"], height: 4, lines: 1 },
];
const STATES = TRACKS.findIndex((it) => it.kinds[0] === "sched");
const PADDING = 2;
const LEAST_HEIGHT = 32;

/** @typedef {{spans: Spans, top: number, height: number, isStates: boolean}} Track */

/** Single waits and sums of waits overlap, so each state has a coverage of both. */
const coverages = () => [new Coverage(), new Coverage()];

export class Lane {
  /** @type {number[]} All the rows that are drawn, in order. */
  rows = [];
  /** @type {Track[]} */
  tracks = [];
  states = {
    ready: coverages(),
    stuck: coverages(),
    asleep: coverages(),
  };
  /** The periods in which the thread may have been in a lost wait. */
  doubts = new Coverage();
  height = 0;
  /** The time on a CPU outside `doubts`, or undefined if the recording does not show it. */
  cpu = /** @type {number | undefined} */ (undefined);

  /**
   * @param {Trace} trace
   * @param {number} thread
   * @param {[number, number]} span
   */
  constructor(trace, thread, span) {
    this.trace = trace;
    this.thread = thread;
    this.span = span;
  }

  /** @param {number[]} trackOfName */
  layOut(trackOfName) {
    const { began, ended, name, count } = this.trace;
    /** @type {number[][][]} */
    const lines = TRACKS.map(() => []);
    if (!this.trace.header.lacks.waits) lines[STATES].push([]);
    for (const row of this.rows) {
      const track = trackOfName[name[row]];
      const own = lines[track];
      const last = count[row] > 1 ? 0 : TRACKS[track].lines - 1;
      let line = 0;
      while (line < last && ended[own[line]?.at(-1) ?? -1] > began[row]) line++;
      own[line] ??= [];
      own[line].push(row);
    }
    let top = PADDING;
    lines.forEach((own, track) => {
      for (const rows of own) {
        const [spans, isStates] = [new Spans(this.trace, rows), track === STATES];
        // In a profile, the samples are all that there is to see.
        const height = lines.flat().length === 1 ? 20 : TRACKS[track].height;
        this.tracks.push({ spans, top, height, isStates });
        top += height + 1;
      }
    });
    this.height = Math.max(top + PADDING, LEAST_HEIGHT);
    this.#account(lines[STATES][0] ?? []);
  }

  /** @param {number[]} waits */
  #account(waits) {
    const { began, ended, count, value, time, name, names } = this.trace;
    const { ready, stuck, asleep } = this.states;
    for (const row of waits) {
      const isStuck = names[name[row]].name === "uninterruptible";
      const blocked = isStuck ? stuck : asleep;
      if (count[row] > 1) {
        blocked[1].add(began[row], ended[row], value[row]);
        ready[1].add(began[row], ended[row], time[row] - value[row]);
      } else {
        blocked[0].add(began[row], began[row] + value[row]);
        ready[0].add(began[row] + value[row], ended[row]);
      }
    }
    if (!showsRunning(this.trace)) return;
    this.#findDoubts();
    const all = [...ready, ...stuck, ...asleep];
    /** @type {(from: number, to: number) => number} */
    const between = (from, to) =>
      all.reduce((rest, it) => rest - it.until(to) + it.until(from), to - from);
    const { began: starts, ended: ends } = this.doubts;
    const doubted = starts.reduce((sum, at, index) => sum + between(at, ends[index]), 0);
    this.cpu = Math.max(between(...this.span) - doubted, 0);
  }

  /** A lost wait can fill all the time between the recorded waits on either side of the loss. */
  #findDoubts() {
    const waits = this.tracks.find((it) => it.isStates)?.spans;
    const [periods, [born, gone]] = [this.trace.header.lost_waits, this.span];
    let known = born;
    for (const [from, to] of periods) {
      if (!waits || from >= gone) break;
      if (to <= known) continue;
      const { began, reach } = waits;
      const start = Math.max(reach[firstAtLeast(reach, from) - 1] ?? born, known);
      known = Math.min(began[firstAtLeast(began, to)] ?? gone, gone);
      this.doubts.add(start, known);
    }
  }
}

/**
 * Whether a thread that is not in a wait is known to be running, unless a wait was lost there.
 * @param {Trace} trace
 */
export const showsRunning = ({ header }) => !header.lacks.waits && !header.cut_by;

/**
 * The lanes by their threads' numbers. A thread that only woke others has none.
 * @param {Trace} trace
 */
export function makeLanes(trace) {
  /** @type {Map<number, Lane>} */
  const lanes = new Map();
  trace.header.threads.forEach(({ span }, thread) => {
    if (span) lanes.set(thread, new Lane(trace, thread, span));
  });
  const trackOfName = trace.names.map(({ kind }) =>
    TRACKS.findIndex((it) => it.kinds.includes(kind)),
  );
  for (let row = 0; row < trace.length; row++) {
    if (trackOfName[trace.name[row]] < 0) continue;
    lanes.get(trace.thread[row])?.rows.push(row);
  }
  for (const lane of lanes.values()) lane.layOut(trackOfName);
  return lanes;
}

/**
 * Most of a build's processes are brief, and read best in the order in which they started. Most of
 * a server's threads last, and the busy ones matter.
 * @param {Lane[]} lanes
 */
export function usualOrder(lanes) {
  const isBrief = (/** @type {Lane} */ { span, trace }) => span[1] - span[0] < trace.end / 4;
  return lanes.filter(isBrief).length > lanes.length / 2 ? "start" : "busy";
}

/**
 * Sorts the lanes, and keeps the threads of a process together.
 * @param {Lane[]} lanes
 * @param {string} order
 */
export function sortLanes(lanes, order) {
  const process = (/** @type {Lane} */ lane) => lane.trace.header.threads[lane.thread].process;
  const rank = (/** @type {Lane} */ lane) =>
    order === "busy" ? -(lane.cpu ?? lane.rows.length) : lane.span[0];
  /** @type {number[]} */
  const best = [];
  for (const lane of lanes) {
    best[process(lane)] = Math.min(best[process(lane)] ?? Infinity, rank(lane));
  }
  return lanes.toSorted(
    (one, other) =>
      best[process(one)] - best[process(other)] ||
      process(one) - process(other) ||
      rank(one) - rank(other),
  );
}
