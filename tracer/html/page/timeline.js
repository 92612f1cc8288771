// The timeline's layout, and how the pointer and the keyboard move through it.

import { Surface } from "#canvas";
import { announce, byId, clamp, onDrag, onKeys, showTip } from "#dom";
import { sortLanes, usualOrder } from "#lanes";
import { AXIS, LABELS, Painter } from "#painter";
import { firstAtLeast } from "#tracks";
import { duration, moment } from "#words";

/** @import { Lane } from "#lanes" */
/** @import { Span, Store } from "#state" */

/** A press that moves fewer pixels is a click, and a click finds events within as many. */
const SLACK = 3;

export class Timeline {
  /** @type {Lane[]} */
  #sorted = [];
  /** @type {Lane[]} The lanes of the threads that live during the view. */
  #shown = [];
  /** @type {number[]} Where each of those begins, and where the last ends. */
  #tops = [0];
  /** @type {Map<number, number>} */
  #placeOfThread = new Map();
  /** @type {Lane | undefined} */
  #cursor;
  /** @type {Lane | undefined} The lane that stays in place when others come and go. */
  #anchor;
  /** @type {Span | null} */
  #dragged = null;

  /**
   * @param {Store} store
   * @param {Map<number, Lane>} lanes
   */
  constructor(store, lanes) {
    this.store = store;
    this.lanes = lanes;
    this.usualOrder = usualOrder([...lanes.values()]);
    this.surface = new Surface(byId("lanes"), () => this.#draw());
    this.painter = new Painter(store.trace, this.surface);
    // Lanes come and go with the view, and that must not move the tabs.
    const height = [...lanes.values()].reduce((sum, it) => sum + it.height, AXIS);
    this.surface.box.style.height = `${height}px`;
    store.watch(["order"], () => {
      const order = store.state.order || this.usualOrder;
      this.#sorted = sortLanes([...lanes.values()], order);
      this.#layOut();
      this.surface.box.scrollTop = 0;
    });
    store.watch(["view"], () => this.#layOut());
    store.watch(["threads"], () => this.#moveTo(store.state.threads.at(-1)));
    store.watch(["event"], () => this.#moveTo(store.trace.thread[store.state.event ?? -1]));
    store.watch(["span"], () => this.surface.redraw());
    this.#listenToPointer();
    this.#listenToKeys();
  }

  #layOut() {
    const { box } = this.surface;
    const [from, to] = this.store.state.view;
    const anchor = this.#anchor ?? this.#shown[this.#placeAt(AXIS)];
    const before = this.#topOf(anchor?.thread);
    this.#shown = this.#sorted.filter(({ span }) => span[0] <= to && span[1] >= from);
    this.#tops = [0];
    this.#placeOfThread.clear();
    this.#shown.forEach((lane, place) => {
      this.#tops.push(this.#tops[place] + lane.height);
      this.#placeOfThread.set(lane.thread, place);
    });
    this.surface.setContentHeight(AXIS + this.#tops[this.#shown.length]);
    const after = this.#topOf(anchor?.thread);
    if (before !== undefined && after !== undefined && after !== before) {
      box.scrollTop += after - before;
    }
    this.surface.redraw();
  }

  /**
   * Where a thread's lane begins on the canvas, if it has one in this view.
   * @param {number | undefined} thread
   */
  #topOf(thread, scrolled = Math.round(this.surface.box.scrollTop)) {
    const place = this.#placeOfThread.get(thread ?? -1);
    return place === undefined ? place : AXIS + this.#tops[place] - scrolled;
  }

  /** @param {number} y On the canvas. */
  #placeAt(y) {
    const offset = y - AXIS + this.surface.box.scrollTop;
    return Math.max(firstAtLeast(this.#tops, Math.floor(offset) + 1) - 1, 0);
  }

  /** @param {number} x On the canvas. */
  #timeAt(x) {
    const [from, to] = this.store.state.view;
    const part = (x - LABELS) / (this.surface.width - LABELS);
    return from + part * (to - from);
  }

  #draw() {
    const { box, height } = this.surface;
    const { state } = this.store;
    const scrolled = Math.round(box.scrollTop);
    this.painter.draw({
      state,
      span: this.#dragged ?? state.span,
      lanes: this.#shown.slice(this.#placeAt(AXIS), this.#placeAt(height) + 1),
      topOf: (thread) => this.#topOf(thread, scrolled),
      cursor: document.activeElement === box ? this.#cursor : undefined,
    });
  }

  /**
   * Puts the keyboard's cursor on a thread's lane, and scrolls to it.
   * @param {number | undefined} thread
   */
  #moveTo(thread) {
    const place = this.#placeOfThread.get(thread ?? -1);
    if (place !== undefined) {
      this.#cursor = this.#shown[place];
      this.surface.reveal(this.#tops[place], AXIS + this.#tops[place + 1]);
    }
    this.surface.redraw();
  }

  /**
   * @param {number} factor Below 1 zooms in.
   * @param {number} [fixed] The time that stays in place. By default the shown event's, if it is
   *   in view, or else the middle.
   */
  zoom(factor, fixed) {
    const { view, event } = this.store.state;
    const [from, to] = view;
    const began = this.store.trace.began[event ?? -1];
    const at = fixed ?? (began >= from && began <= to ? began : (from + to) / 2);
    this.store.set({ view: [at + (from - at) * factor, at + (to - at) * factor] });
  }

  /** @param {number} part Of the view's length. */
  pan(part, [from, to] = this.store.state.view) {
    const shift = (to - from) * part;
    this.store.set({ view: [from + shift, to + shift] });
  }

  /** @param {MouseEvent} event */
  #find({ offsetX: x, offsetY: y }) {
    const lane = y < AXIS ? undefined : this.#shown[this.#placeAt(y)];
    const within = y - (this.#topOf(lane?.thread) ?? 0);
    const track = lane?.tracks.find((it) => within >= it.top && within <= it.top + it.height);
    const time = this.#timeAt(x);
    const slack = track?.isStates ? 0 : this.#timeAt(x + SLACK) - time;
    return { lane, row: x < LABELS ? undefined : track?.spans.at(time, slack) };
  }

  /** @param {MouseEvent} event */
  #tipAt(event) {
    const { trace } = this.store;
    const { lane, row } = this.#find(event);
    if (row !== undefined) {
      const took = trace.ended[row] - trace.began[row];
      const when = `at ${moment(trace.began[row])} s`;
      return [trace.describe(row), took ? `${duration(took)}, ${when}` : when];
    }
    if (!lane || event.offsetX >= LABELS) return [];
    const { command } = trace.header.threads[lane.thread];
    const life = `seen for ${duration(lane.span[1] - lane.span[0])}`;
    return [trace.threadName(lane.thread), command, life].filter(Boolean);
  }

  /**
   * @param {Lane} lane
   * @param {boolean} isAdded Whether the other selected threads stay selected.
   */
  #toggle({ thread }, isAdded) {
    const { threads } = this.store.state;
    const others = isAdded ? threads.filter((it) => it !== thread) : [];
    const wasOn = threads.includes(thread) && (isAdded || threads.length === 1);
    this.store.set({ threads: wasOn ? others : [...others, thread] });
  }

  /** @param {PointerEvent} event */
  #click(event) {
    const { lane, row } = this.#find(event);
    if (row !== undefined) this.store.selectEvent(row);
    else if (event.offsetX >= LABELS) this.store.set({ span: null, event: null });
    else if (lane) this.#toggle(lane, event.shiftKey || event.ctrlKey || event.metaKey);
  }

  #listenToPointer() {
    const { store, surface } = this;
    const { canvas } = surface;
    onDrag(canvas, (down) => {
      const [view, start] = [store.state.view, down.offsetX];
      let hasMoved = false;
      return (now, isOver) => {
        const moved = now.offsetX - start;
        hasMoved ||= Math.abs(moved) > SLACK && start >= LABELS;
        if (!hasMoved) {
          if (isOver) this.#click(now);
        } else if (down.shiftKey || down.button === 1) {
          this.pan(-moved / (surface.width - LABELS), view);
        } else {
          const [one, other] = [start, now.offsetX].map((x) =>
            Math.round(clamp(this.#timeAt(x), ...view)),
          );
          /** @type {Span} */
          const span = one < other ? [one, other] : [other, one];
          this.#dragged = isOver ? null : span;
          if (isOver) store.set({ span, event: null });
          surface.redraw();
        }
      };
    });
    canvas.addEventListener("dblclick", (event) => {
      const { row } = this.#find(event);
      if (row !== undefined) store.set({ view: store.viewOf(row) });
    });
    canvas.addEventListener("mousemove", (event) =>
      showTip(event, event.buttons ? [] : this.#tipAt(event)),
    );
    canvas.addEventListener("mouseleave", (event) => showTip(event, []));
    canvas.addEventListener("wheel", (event) => this.#turnWheel(event), {
      passive: false,
    });
  }

  /** @param {WheelEvent} event A pinch on a touchpad comes as Ctrl and the wheel. */
  #turnWheel(event) {
    const { deltaX, deltaY } = event;
    this.#anchor = this.#find(event).lane;
    if (event.ctrlKey || event.metaKey) {
      const factor = Math.exp(clamp(deltaY, -40, 40) / 100);
      this.zoom(factor, this.#timeAt(Math.max(event.offsetX, LABELS)));
      event.preventDefault();
    } else if (event.shiftKey || Math.abs(deltaX) > Math.abs(deltaY)) {
      this.pan((deltaX || deltaY) / this.surface.width);
      event.preventDefault();
    }
    this.#anchor = undefined;
    showTip(event, []);
  }

  /** @param {number} steps */
  #stepLane(steps) {
    const place = this.#placeOfThread.get(this.#cursor?.thread ?? -1) ?? -1;
    const lane = this.#shown[clamp(place + steps, 0, this.#shown.length - 1)];
    if (lane) announce(this.store.trace.threadName(lane.thread));
    this.#moveTo(lane?.thread);
  }

  /** @param {1 | -1} direction */
  #stepEvent(direction) {
    const { trace, state } = this.store;
    const { rows } = this.#cursor ?? this.#shown[0] ?? { rows: [] };
    const shown = firstAtLeast(rows, state.event ?? -1);
    const firstInView = firstAtLeast(trace.began, state.view[0]);
    const row =
      rows[shown] === state.event
        ? rows[shown + direction]
        : rows[Math.min(firstAtLeast(rows, firstInView), rows.length - 1)];
    if (row === undefined) return;
    announce(trace.describe(row));
    this.store.showEvent(row);
  }

  #listenToKeys() {
    const { box } = this.surface;
    const toggle = (/** @type {KeyboardEvent} */ event) =>
      this.#cursor && this.#toggle(this.#cursor, event.shiftKey);
    onKeys(box, {
      ArrowLeft: () => this.pan(-0.15),
      ArrowRight: () => this.pan(0.15),
      ArrowUp: () => this.#stepLane(-1),
      ArrowDown: () => this.#stepLane(1),
      Enter: toggle,
      " ": toggle,
      ",": () => this.#stepEvent(-1),
      ".": () => this.#stepEvent(1),
    });
    box.addEventListener("focus", () => {
      this.#cursor ??= this.#shown[0];
      this.surface.redraw();
    });
    box.addEventListener("blur", () => this.surface.redraw());
  }
}
