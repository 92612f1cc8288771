// The strip above the timeline: activity over the whole run, and which part of it is in view.

import { Surface } from "#canvas";
import { byId, clamp, onDrag } from "#dom";
import { showsRunning } from "#lanes";
import { LABELS } from "#painter";

/** @import { Lane } from "#lanes" */
/** @import { Store } from "#state" */
/** @import { Trace } from "#trace" */

const BINS = 400;

/**
 * The mean number of threads that were running in each bin.
 * @param {Trace} trace
 * @param {Iterable<Lane>} lanes
 */
function running(trace, lanes) {
  const changes = new Float64Array(BINS + 2);
  /** @type {(time: number, threads: number) => void} */
  const change = (time, threads) => {
    const at = (time / trace.end) * BINS;
    const bin = Math.min(Math.floor(at), BINS);
    changes[bin] += threads * (bin + 1 - at);
    changes[bin + 1] += threads * (at - bin);
  };
  for (const { span } of lanes) {
    change(span[0], 1);
    change(span[1], -1);
  }
  const { began, ended, time, name } = trace;
  const isWait = trace.namesOf("sched");
  for (let row = 0; row < trace.length; row++) {
    if (!isWait[name[row]] || ended[row] === began[row]) continue;
    const share = time[row] / (ended[row] - began[row]);
    change(began[row], -share);
    change(ended[row], share);
  }
  for (let bin = 1; bin < BINS; bin++) changes[bin] += changes[bin - 1];
  return changes.subarray(0, BINS);
}

/** @param {Trace} trace */
function eventCounts({ began, count, end, length }) {
  const bins = new Float64Array(BINS);
  for (let row = 0; row < length; row++) {
    bins[Math.floor((began[row] / end) * BINS)] += count[row];
  }
  return bins;
}

/**
 * @param {Store} store
 * @param {Iterable<Lane>} lanes
 */
export function showOverview(store, lanes) {
  const { trace } = store;
  const isCpu = showsRunning(trace) && trace.header.lost_waits.length === 0;
  const bins = isCpu ? running(trace, lanes) : eventCounts(trace);
  const most = Math.max(...bins, isCpu ? 1 : 0);
  const title = isCpu ? `CPUs in use, up to ${most.toFixed(1)}` : "Events";
  const plotWidth = () => surface.width - LABELS;
  const surface = new Surface(byId("overview"), () => {
    const { height } = surface;
    const x = (/** @type {number} */ time) => LABELS + (time / trace.end) * plotWidth();
    surface.write("faint", title, 8, height / 2, LABELS - 16);
    bins.forEach((value, bin) => {
      const [left, right] = [bin, bin + 1].map((it) => Math.round(x((it * trace.end) / BINS)));
      const tall = Math.max(value / (most || 1), 0) * (height - 4);
      const name = isCpu ? "running" : "call";
      surface.fill(name, left, height - tall, right - left, tall);
    });
    const [left, right] = store.state.view.map(x);
    surface.fill("paper", LABELS, 0, left - LABELS, height, 0.65);
    surface.fill("paper", right, 0, surface.width, height, 0.65);
    if (store.state.span) {
      const [from, to] = store.state.span.map(x);
      surface.fill("accent", from, 0, Math.max(to - from, 1), height, 0.25);
    }
    for (const time of trace.header.loss_times) {
      surface.fill("alarm", x(time) - 1, 0, 2, height);
    }
    if (right - left < plotWidth() - 1) {
      surface.outline(left, 1, Math.max(right - left, 1), height - 2);
    }
  });
  store.watch(["view", "span"], () => surface.redraw());
  const timeOf = (/** @type {PointerEvent} */ event) =>
    clamp((event.offsetX - LABELS) / plotWidth(), 0, 1) * trace.end;
  onDrag(surface.canvas, (down) => {
    const [[from, to], start] = [store.state.view, timeOf(down)];
    const isGrabbed = start > from && start < to && to - from < trace.end;
    return (now) => {
      const [time, moved] = [timeOf(now), timeOf(now) - start];
      if (isGrabbed) {
        store.set({ view: [from + moved, to + moved] });
      } else if (Math.abs(moved) > trace.end / BINS) {
        store.set({ view: [Math.min(start, time), Math.max(start, time)] });
      } else {
        store.set({ view: [time - (to - from) / 2, time + (to - from) / 2] });
      }
    };
  });
}
