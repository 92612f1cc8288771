// What the user is looking at. All of it is kept in the URL, so a link or a reload shows the same.

import { clamp } from "#dom";

/** @import { Trace } from "#trace" */

/** @typedef {[number, number]} Span Nanoseconds since the run began. */

/**
 * @typedef {object} State
 * @property {Span} view What the timeline shows.
 * @property {Span | null} span The selected time.
 * @property {number[]} threads The selected threads.
 * @property {number | null} event The row whose details are shown.
 * @property {string} tab
 * @property {string} profile
 * @property {number[]} path The branch of the flame graph that fills its width.
 * @property {string} find
 * @property {number | null} name Lists only the events of this name.
 * @property {number | null} object Lists only the calls on this file or peer.
 * @property {string} order Of the lanes.
 * @property {string} sort Of the table: a column's title, after `-` if the order is reversed.
 * @property {string} theme
 */

const SHORTEST_VIEW = 200;
/** The browser's Back button undoes a change in these. */
const STEPS = ["span", "threads", "tab", "path", "name", "object"];

export class Store {
  /** @type {{keys: (keyof State)[], listen: () => void}[]} */
  #listeners = [];
  #timer = 0;
  #isStep = false;

  /** @param {Trace} trace */
  constructor(trace) {
    this.trace = trace;
    this.defaults = this.#parse("");
    this.state = this.#parse(location.hash);
    addEventListener("hashchange", () => {
      clearTimeout(this.#timer);
      this.#apply(this.#parse(location.hash));
    });
  }

  /**
   * Anyone can edit a URL, so whatever is not valid for this trace is left out.
   * @param {string} hash
   * @returns {State}
   */
  #parse(hash) {
    const { trace } = this;
    const given = new URLSearchParams(hash.slice(1));
    const text = (/** @type {string} */ key) => given.get(key) ?? "";
    const list = (/** @type {string} */ key, end = Infinity) =>
      (text(key).match(/\d+/g) ?? []).map(Number).filter((it) => it < end);
    /** @type {(key: string) => Span | null} */
    const span = (key) => {
      const [from, to] = list(key, trace.end + 1);
      return from <= to ? [from, to] : null;
    };
    return {
      view: this.#withinRun(span("view") ?? [0, trace.end]),
      span: span("span"),
      threads: list("threads", trace.header.threads.length),
      event: list("event", trace.length)[0] ?? null,
      tab: text("tab"),
      profile: text("profile"),
      path: list("path"),
      find: text("find"),
      name: list("name", trace.names.length)[0] ?? null,
      object: list("object", trace.objects.length)[0] ?? null,
      order: text("order"),
      sort: text("sort"),
      theme: text("theme"),
    };
  }

  /**
   * @param {Span} view
   * @returns {Span}
   */
  #withinRun([from, to]) {
    const length = clamp(Math.round(to - from), SHORTEST_VIEW, this.trace.end);
    const centred = Math.round((from + to - length) / 2);
    const start = clamp(centred, 0, this.trace.end - length);
    return [start, start + length];
  }

  /**
   * Calls `listen` now, and whenever one of `keys` changes.
   * @param {(keyof State)[]} keys
   * @param {() => void} listen
   */
  watch(keys, listen) {
    this.#listeners.push({ keys, listen });
    listen();
  }

  /** @param {Partial<State>} change */
  set(change) {
    const view = this.#withinRun(change.view ?? this.state.view);
    const changed = this.#apply({ ...this.state, ...change, view });
    this.#isStep ||= changed.some((key) => STEPS.includes(key));
    // Browsers limit how often the URL may change.
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#save(), 150);
  }

  /** @param {State} state */
  #apply(state) {
    const changed = differences(this.state, state);
    this.state = state;
    for (const { keys, listen } of this.#listeners) {
      if (keys.some((key) => changed.includes(key))) listen();
    }
    return changed;
  }

  #save() {
    const pairs = differences(this.defaults, this.state).map((key) => {
      const value = [this.state[key]].flat().join("-");
      return `${key}=${encodeURIComponent(value)}`;
    });
    const method = this.#isStep ? "pushState" : "replaceState";
    history[method](null, "", `#${pairs.join("&")}`);
    this.#isStep = false;
  }

  /**
   * Selects a row's thread, and its time if it has a duration.
   * @param {number} row
   * @param {Partial<State>} more
   */
  selectEvent(row, more = {}) {
    const { began, ended, thread } = this.trace;
    /** @type {Span | null} */
    const span = ended[row] > began[row] ? [began[row], ended[row]] : null;
    this.set({ event: row, threads: [thread[row]], span, ...more });
  }

  /**
   * A view with a margin around a row.
   * @param {number} row
   */
  viewOf(row) {
    return withMargin([this.trace.began[row], this.trace.ended[row]]);
  }

  /** Shows a row's details, and pans the timeline to it if it is out of sight.
   * @param {number} row
   */
  showEvent(row) {
    const [from, to] = this.state.view;
    const [began, half] = [this.trace.began[row], (to - from) / 2];
    const isInSight = began <= to && this.trace.ended[row] >= from;
    const view = isInSight ? this.state.view : [began - half, began + half];
    this.set({ event: row, view: /** @type {Span} */ (view) });
  }
}

/**
 * @param {Span} span
 * @returns {Span}
 */
export function withMargin([from, to]) {
  const margin = to > from ? (to - from) / 8 : 50_000;
  return [from - margin, to + margin];
}

/**
 * @param {State} one
 * @param {State} other
 */
function differences(one, other) {
  const keys = /** @type {(keyof State)[]} */ (Object.keys(one));
  return keys.filter((key) => String(one[key]) !== String(other[key]));
}
