// Indexes of one lane's events. With them, drawing costs a search for each pixel, however many
// events there are.

/** @import { Trace } from "#trace" */

/**
 * The first index at or after `low` whose value is at least `wanted`.
 * @param {ArrayLike<number>} sorted
 * @param {number} wanted
 */
export function firstAtLeast(sorted, wanted, low = 0, high = sorted.length) {
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (sorted[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Rows that are drawn on one line. They are in the order in which they began, and may overlap. */
export class Spans {
  /**
   * @param {Trace} trace
   * @param {number[]} rows
   */
  constructor(trace, rows) {
    this.trace = trace;
    this.rows = rows;
    this.began = new Float64Array(rows.length);
    /** The latest end of the rows up to each one. */
    this.reach = new Float64Array(rows.length);
    /** The time of the rows before each one. */
    this.before = new Float64Array(rows.length + 1);
    for (let index = 0, reach = 0; index < rows.length; index++) {
      const row = rows[index];
      reach = Math.max(reach, trace.ended[row]);
      this.began[index] = trace.began[row];
      this.reach[index] = reach;
      this.before[index + 1] = this.before[index] + trace.time[row];
    }
  }

  /** @param {number} row */
  has(row) {
    return this.rows[firstAtLeast(this.rows, row)] === row;
  }

  /**
   * Visits what is in sight. A row that is a pixel wide or more comes alone, with its edges. Of
   * the narrower rows in one pixel the first comes, with their number and their share of its time.
   * @param {number} from
   * @param {number} step The nanoseconds in a pixel.
   * @param {number} width
   * @param {(row: number, left: number, right: number) => void} wide
   * @param {(row: number, x: number, count: number, share: number) => void} narrow
   */
  walk(from, step, width, wide, narrow) {
    const { rows, began, reach, before } = this;
    const end = firstAtLeast(began, from + step * width);
    for (let index = firstAtLeast(reach, from); index < end; ) {
      const row = rows[index];
      const left = (began[index] - from) / step;
      const right = (this.trace.ended[row] - from) / step;
      if (right - left >= 1 && right > 0) {
        wide(row, left, right);
        index++;
        continue;
      }
      const x = Math.max(Math.floor(left), -1);
      let next = firstAtLeast(began, from + (x + 1) * step, index + 1, end);
      if (reach[next - 1] > from + (x + 2) * step) {
        // A long row may begin in this pixel.
        const longest = firstAtLeast(reach, reach[next - 1], index, next);
        if (longest > index) next = longest;
      }
      const share = (before[next] - before[index]) / step;
      if (x >= 0) narrow(row, x, next - index, share);
      index = next;
    }
  }

  /**
   * The row at `time`, or else the nearest one within `slack`.
   * @param {number} time
   * @param {number} slack
   */
  at(time, slack) {
    const next = firstAtLeast(this.began, time);
    const latest = firstAtLeast(this.reach, this.reach[next - 1]);
    let found;
    let least = slack;
    for (const index of [next, latest, next - 1]) {
      const row = this.rows[index];
      if (row === undefined) continue;
      const { began, ended } = this.trace;
      const distance = Math.max(began[row] - time, time - ended[row], 0);
      if (distance <= least) [found, least] = [row, distance];
    }
    return found;
  }
}

/** How much of any period a thread spent in one state. Its intervals are added in order. */
export class Coverage {
  /** @type {number[]} */
  began = [];
  /** @type {number[]} */
  ended = [];
  /** The time in the intervals before each one. */
  before = [0];

  /**
   * Adds an interval, of which `time` was in the state. One that overlaps the last joins it.
   * @param {number} began
   * @param {number} ended
   */
  add(began, ended, time = ended - began) {
    const last = this.began.length - 1;
    if (time <= 0) return;
    if (last >= 0 && began < this.ended[last]) {
      this.ended[last] = Math.max(this.ended[last], ended);
      this.before[last + 1] += time;
    } else {
      this.began.push(began);
      this.ended.push(ended);
      this.before.push(this.before[last + 1] + time);
    }
  }

  get total() {
    return this.before[this.began.length];
  }

  /**
   * The state's time before `time`.
   * @param {number} time
   * @param {number} next The first interval that does not end before it.
   */
  until(time, next = firstAtLeast(this.ended, time)) {
    const { began, ended, before } = this;
    if (!(began[next] < time)) return before[next];
    const part = (time - began[next]) / (ended[next] - began[next]);
    return before[next] + part * (before[next + 1] - before[next]);
  }

  /**
   * Adds the state's share of each pixel to `shares`.
   * @param {Float64Array} shares
   * @param {number} from
   * @param {number} step
   */
  spread(shares, from, step) {
    const { ended } = this;
    if (ended.length === 0) return;
    for (let x = 0, next = 0, previous = 0; x <= shares.length; x++) {
      const time = from + x * step;
      if (ended[next] < time) next = firstAtLeast(ended, time, next);
      const sum = this.until(time, next);
      if (x > 0) shares[x - 1] += (sum - previous) / step;
      previous = sum;
    }
  }
}
