// Draws the lanes that are in sight.

import { color, FONT, Pixels } from "#canvas";
import { clamp } from "#dom";
import { showsRunning } from "#lanes";
import { duration, moment } from "#words";

/** @import { Surface } from "#canvas" */
/** @import { Lane, Track } from "#lanes" */
/** @import { Span, State } from "#state" */
/** @import { Trace } from "#trace" */

/** The width of the threads' names, and the height of the time axis. */
export const LABELS = 220;
export const AXIS = 20;
/** An arrow shows who ended a wait, if the wait is this many pixels long. */
const ARROWED_WAIT = 24;
const LABELLED_SPAN = 28;
const TIMES = [1, 2, 5, 10];

/** These are drawn pale, even if a timeout or a signal ends them, so that work stands out. */
const WAITING_CALLS = /poll(_p?wait2?)?$|select|^futex|sleep|^wait|^pause|sigsuspend|sigtimedwait/;

/** @type {Record<string, string>} */
const COLORS = {
  served: "request",
  sent: "sent",
  function: "function",
  uring: "function",
  vm_exit: "function",
  syscall: "call",
  sample: "running",
  fault: "fault",
  heap: "heap",
  file: "file",
  peer: "peer",
};

/**
 * @typedef {object} Scene
 * @property {State} state
 * @property {Span | null} span The selected time, which may still be being dragged.
 * @property {Lane[]} lanes Those in sight.
 * @property {(thread: number) => number | undefined} topOf Where a thread's lane is on the canvas.
 * @property {Lane | undefined} cursor The lane that the keyboard is on.
 */

export class Painter {
  #pixels = new Pixels();
  #from = 0;
  #step = 1;
  #width = 1;
  /** @type {(() => void)[]} What is drawn over the pixels. */
  #overlays = [];
  /** @type {string[]} For each name. */
  #colors;

  /**
   * @param {Trace} trace
   * @param {Surface} surface
   */
  constructor(trace, surface) {
    this.trace = trace;
    this.surface = surface;
    this.#colors = trace.names.map(({ kind, name }) =>
      kind === "syscall" && WAITING_CALLS.test(name) ? "waiting" : (COLORS[kind] ?? "ink"),
    );
  }

  /** @param {number} time */
  #x(time) {
    const x = (time - this.#from) / this.#step;
    return LABELS + clamp(x, -1e4, 1e5);
  }

  /** @param {Scene} scene */
  draw(scene) {
    const { surface } = this;
    const [from, to] = scene.state.view;
    this.#width = Math.max(surface.width - LABELS, 1);
    [this.#from, this.#step] = [from, (to - from) / this.#width];
    this.#pixels.clear(this.#width, surface.height);
    this.#overlays = [];
    for (const lane of scene.lanes) {
      const top = scene.topOf(lane.thread) ?? 0;
      const isSelected = scene.state.threads.includes(lane.thread);
      if (isSelected) surface.fill("chosen", 0, top, surface.width, lane.height);
      surface.fill("rule", 0, top + lane.height - 1, surface.width, 1);
      this.#label(lane, top);
      if (lane === scene.cursor) surface.fill("accent", 0, top, 3, lane.height);
      for (const track of lane.tracks) {
        if (track.isStates) this.#states(lane, track, top + track.top, scene);
        else this.#spans(track, top + track.top);
      }
    }
    this.#pixels.copyTo(surface.pen, LABELS);
    surface.fill("panel", 0, 0, LABELS, AXIS);
    surface.write("faint", `${duration(to - from)} in view`, 8, AXIS / 2, LABELS);
    surface.fill("rule", LABELS - 1, 0, 1, surface.height);
    surface.pen.save();
    surface.pen.beginPath();
    surface.pen.rect(LABELS, 0, this.#width, surface.height);
    surface.pen.clip();
    for (const overlay of this.#overlays) overlay();
    this.#highlights(scene);
    this.#axis(scene.span);
    surface.pen.restore();
  }

  /**
   * @param {Lane} lane
   * @param {number} top
   */
  #label(lane, top) {
    const { surface } = this;
    const { pid, tid, brief } = this.trace.header.threads[lane.thread];
    const least = lane.doubts.total > 0 ? "≥ " : "";
    const cpu = lane.cpu === undefined ? "" : `${least}${duration(lane.cpu)} CPU`;
    const right = LABELS - 8 - surface.pen.measureText(cpu).width;
    surface.write("faint", cpu, right, top + 10, LABELS);
    const under = pid === tid ? brief : `a thread of ${pid}`;
    surface.write("faint", under, 8, top + 23, LABELS - 16);
    surface.pen.font = `600 ${FONT}`;
    const name = this.trace.threadName(lane.thread);
    surface.write("ink", name, 8, top + 10, right - 12);
    surface.pen.font = FONT;
  }

  /** @param {number} row */
  #colorOf(row) {
    const { name, object, objects } = this.trace;
    const own = this.#colors[name[row]];
    if (this.trace.isFailure(row) && own !== "waiting") return "failed";
    return own === "call" ? (COLORS[objects[object[row]].kind] ?? own) : own;
  }

  /**
   * @param {Track} track
   * @param {number} top
   */
  #spans({ spans, height }, top) {
    const [pixels, { trace, surface }] = [this.#pixels, this];
    const bottom = top + height;
    let labelled = -Infinity;
    spans.walk(
      this.#from,
      this.#step,
      this.#width,
      (row, left, right) => {
        const first = Math.round(Math.max(left, 0));
        const end = Math.round(Math.min(right, this.#width + 1));
        const gap = end - first > 3 ? 1 : 0;
        const opacity = trace.count[row] > 1 ? 0.5 : 1;
        pixels.fill(this.#colorOf(row), first, end - gap, top, bottom, opacity);
        const room = end - first - 7;
        if (room < LABELLED_SPAN || height < 12 || first < labelled) return;
        labelled = end;
        const isBrief = room < 160 && trace.count[row] === 1;
        const { name } = trace.names[trace.name[row]];
        const text = isBrief ? name : trace.describe(row);
        const [x, y] = [LABELS + first + 3, top + height / 2 + 0.5];
        this.#overlays.push(() => surface.write("on-color", text, x, y, room));
      },
      (row, x, count, share) => {
        const isInstant = trace.time[row] === 0;
        const density = isInstant ? 0.5 + Math.log2(count) / 8 : share;
        const opacity = 0.4 + 0.6 * density;
        pixels.fill(this.#colorOf(row), x, x + 1, top, bottom, opacity);
      },
    );
  }

  /**
   * Each column of pixels is split among the states by their shares of its time.
   * @param {Lane} lane
   * @param {Track} track
   * @param {number} top
   * @param {Scene} scene
   */
  #states(lane, { spans, height }, top, scene) {
    const [from, step, width] = [this.#from, this.#step, this.#width];
    const states = Object.entries(lane.states).map(([name, coverages]) => {
      const shares = new Float64Array(width);
      for (const coverage of coverages) coverage.spread(shares, from, step);
      return { name, shares };
    });
    states.reverse();
    const [born, gone] = lane.span.map((time) => (time - from) / step);
    const isKnown = showsRunning(this.trace);
    const doubts = new Float64Array(width);
    lane.doubts.spread(doubts, from, step);
    const end = Math.min(Math.ceil(gone), width);
    for (let x = Math.max(Math.floor(born), 0); x < end; x++) {
      const alive = Math.min(gone, x + 1) - Math.max(born, x) || 1;
      let [sum, y] = [0, top];
      for (const { name, shares } of states) {
        sum += shares[x] / alive;
        const next = top + Math.min(Math.round(sum * height), height);
        if (next > y) this.#pixels.fill(name, x, x + 1, y, next);
        y = Math.max(y, next);
      }
      if (isKnown && doubts[x] === 0) this.#pixels.fill("running", x, x + 1, y, top + height);
    }
    /** @type {(row: number, left: number, right: number) => void} */
    const wide = (row, left, right) => {
      if (right - left < ARROWED_WAIT && row !== scene.state.event) return;
      this.#overlays.push(() => this.#arrow(row, top, height, scene));
    };
    spans.walk(from, step, width, wide, () => {});
  }

  /**
   * Draws an arrow from the thread that ended a wait to where the woken thread runs again.
   * @param {number} row
   * @param {number} top Of the woken thread's states.
   * @param {number} height
   * @param {Scene} scene
   */
  #arrow(row, top, height, scene) {
    const { began, ended, value, waker } = this.trace;
    const laneTop = scene.topOf(waker[row] - 1);
    const lane = scene.lanes.find((it) => it.thread === waker[row] - 1);
    // Arrows from lanes that are out of sight would only hide the others.
    if (laneTop === undefined || (!lane && row !== scene.state.event)) return;
    const states = lane?.tracks.find((it) => it.isStates)?.top ?? 0;
    const [x0, y0] = [this.#x(began[row] + value[row]), laneTop + states + height / 2];
    const [x1, y1] = [this.#x(ended[row]), top + height / 2];
    const angle = Math.atan2(y1 - y0, x1 - x0);
    const { pen } = this.surface;
    pen.strokeStyle = pen.fillStyle = color("arrow");
    pen.lineWidth = 1;
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.lineTo(x1, y1);
    pen.stroke();
    pen.beginPath();
    pen.arc(x0, y0, 1.8, 0, 2 * Math.PI);
    pen.moveTo(x1, y1);
    for (const side of [angle - 0.45, angle + 0.45]) {
      pen.lineTo(x1 - 7 * Math.cos(side), y1 - 7 * Math.sin(side));
    }
    pen.fill();
  }

  /** @param {Scene} scene */
  #highlights({ span, state: { event }, lanes, topOf }) {
    const { surface, trace } = this;
    if (span) {
      const [left, right] = span.map((time) => this.#x(time));
      surface.fill("paper", 0, 0, Math.max(left, 0), surface.height, 0.55);
      surface.fill("paper", right, 0, 2e5, surface.height, 0.55);
      surface.fill("accent", left - 1, 0, 1, surface.height);
      surface.fill("accent", right, 0, 1, surface.height);
    }
    if (event === null) return;
    const lane = lanes.find((it) => it.thread === trace.thread[event]);
    const track = lane?.tracks.find((it) => it.spans.has(event));
    if (!lane || !track) return;
    const left = this.#x(trace.began[event]);
    const width = Math.max(this.#x(trace.ended[event]) - left, 2);
    const top = (topOf(lane.thread) ?? 0) + track.top;
    surface.outline(left, top, width, track.height);
  }

  /** @param {Span | null} span */
  #axis(span) {
    const { surface } = this;
    surface.fill("panel", LABELS, 0, this.#width, AXIS);
    if (span) {
      const [left, right] = span.map((time) => this.#x(time));
      surface.fill("accent", left, 0, right - left, AXIS, 0.25);
    }
    const least = Math.max(this.#step * 110, 1);
    const power = 10 ** Math.floor(Math.log10(least));
    const every = power * (TIMES.find((it) => it * power >= least) ?? 10);
    const end = this.#from + this.#step * this.#width;
    for (let at = Math.ceil(this.#from / every); at * every < end; at++) {
      const x = Math.round(this.#x(at * every));
      surface.fill("faint", x, AXIS - 8, 1, 8);
      const text = `${moment(at * every, every)} s`;
      surface.write("faint", text, x + 4, AXIS / 2, 110);
    }
    for (const time of this.trace.header.loss_times) {
      surface.fill("alarm", this.#x(time) - 1, 0, 2, AXIS);
    }
  }
}
