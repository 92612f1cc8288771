// Which rows the selected span and threads cover, and how much of each.

/** @import { Trace } from "#trace" */
/** @import { Span } from "#state" */

export class Selection {
  /**
   * @param {Trace} trace
   * @param {{span: Span | null, threads: number[]}} chosen
   */
  constructor(trace, { span, threads }) {
    this.trace = trace;
    this.from = span?.[0] ?? -Infinity;
    this.to = span?.[1] ?? Infinity;
    this.hasThread = new Uint8Array(trace.header.threads.length);
    this.hasThread.fill(threads.length ? 0 : 1);
    for (const thread of threads) this.hasThread[thread] = 1;
  }

  /** @param {Trace} trace */
  static everything(trace) {
    return new Selection(trace, { span: null, threads: [] });
  }

  /**
   * The rows that overlap the selection, in order.
   * @param {Uint8Array} isWanted For each name.
   */
  rows(isWanted) {
    const { began, ended, thread, name, length } = this.trace;
    const { from, to, hasThread } = this;
    const rows = new Uint32Array(length);
    let count = 0;
    for (let row = 0; row < length && began[row] <= to; row++) {
      const overlaps =
        began[row] === ended[row] ? began[row] >= from : ended[row] > from && began[row] < to;
      if (overlaps && isWanted[name[row]] && hasThread[thread[row]]) {
        rows[count++] = row;
      }
    }
    return rows.subarray(0, count);
  }

  /**
   * The part of a row's time that is in the span, from 0 to 1.
   * @param {number} row
   */
  share(row) {
    const [began, ended] = [this.trace.began[row], this.trace.ended[row]];
    return ended > began ? this.#overlap(began, ended) / (ended - began) : 1;
  }

  /**
   * The part of a row's events that counts. A sum's events are taken to be evenly spread.
   * @param {number} row
   */
  portion(row) {
    return this.trace.count[row] > 1 ? this.share(row) : 1;
  }

  /**
   * The time within the span for which a wait was blocked, and not yet ready to run.
   * @param {number} row
   */
  blocked(row) {
    const { began, count, value } = this.trace;
    return count[row] > 1
      ? value[row] * this.share(row)
      : this.#overlap(began[row], began[row] + value[row]);
  }

  /**
   * @param {number} began
   * @param {number} ended
   */
  #overlap(began, ended) {
    return Math.max(Math.min(ended, this.to) - Math.max(began, this.from), 0);
  }
}
