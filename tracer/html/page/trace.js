// Unpacks the trace that is stored in the page. packing.rs writes it, and rows.rs explains its rows.

import { bytes, duration, number } from "#words";

/**
 * @typedef {object} Thread
 * @property {number} pid
 * @property {number} tid
 * @property {number} process Tells apart the processes that had one pid.
 * @property {string} name
 * @property {string} command
 * @property {string} brief The command, shortened.
 * @property {[number, number] | null} span When it lived, or null if it only woke others.
 */

/** @typedef {"samples" | "calls" | "waits" | "faults" | "heap"} Source */

/**
 * @typedef {object} Header
 * @property {string} title
 * @property {string} host
 * @property {string} kernel
 * @property {string} version
 * @property {number} wall_ms
 * @property {number} duration
 * @property {string[]} clocks The sampled events whose periods are nanoseconds.
 * @property {Partial<Record<Source, [string, string]>>} lacks What is missing, and how to record it.
 * @property {{type: string, text: string, remedy: string | null}[]} losses
 * @property {number[]} loss_times
 * @property {[number, number][]} lost_waits The periods in which a lost wait may have ended.
 * @property {string[]} notices
 * @property {boolean} lacks_stacks Only samples have stacks.
 * @property {boolean} has_buffers
 * @property {string | null} narrowed_by The flag that left out some threads or events.
 * @property {string | null} cut_by The flag that left out part of a thread's events.
 * @property {string} [why]
 * @property {number | null} slot The time within which events were added up, if any were.
 * @property {number} most_events
 * @property {Thread[]} threads
 * @property {string[]} names
 * @property {string[]} objects
 * @property {[number, string][]} frames A function, and a place in its source.
 * @property {[string, string, string][]} functions A label, a module and a kind of code.
 * @property {number} rows
 * @property {number} nodes
 * @property {number} texts
 */

export const FAILED = 1;
export const UNFINISHED = 2;
export const READS = 4;
export const WRITES = 8;
const PASSING = 16;

const NEWLINE = 10;
const decoder = new TextDecoder();

/** @param {string} base64 */
export async function unpack(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Trace(new Uint8Array(await new Response(stream).arrayBuffer()));
}

class Reader {
  at = 0;

  /** @param {Uint8Array} data */
  constructor(data) {
    this.data = data;
  }

  /**
   * @template {Float64Array | Uint32Array | Uint8Array} T
   * @param {T} column
   * @param {number} first The first entry that is stored.
   */
  read(column, first = 0) {
    const { data } = this;
    let { at } = this;
    for (let index = first; index < column.length; index++) {
      let value = 0;
      let scale = 1;
      for (; data[at] > 127; scale *= 128) value += (data[at++] - 128) * scale;
      column[index] = value + data[at++] * scale;
    }
    this.at = at;
    return column;
  }
}

/** @param {string} text A kind, a space and a name. */
function withKind(text) {
  const space = text.indexOf(" ");
  return { kind: text.slice(0, space), name: text.slice(space + 1) };
}

/** The rows are in the order in which they began, with one array for each of their fields. */
export class Trace {
  /** @param {Uint8Array} data */
  constructor(data) {
    const reader = new Reader(data);
    const [length] = reader.read(new Uint32Array(1));
    const json = decoder.decode(data.subarray(reader.at, reader.at + length));
    reader.at += length;
    /** @type {Header} */
    this.header = JSON.parse(json);
    this.names = this.header.names.map(withKind);
    this.objects = this.header.objects.map(withKind);
    this.length = this.header.rows;
    const wide = () => reader.read(new Float64Array(this.length));
    const narrow = () => reader.read(new Uint32Array(this.length));
    this.began = wide();
    this.ended = wide();
    this.count = narrow();
    this.time = wide();
    this.longest = wide();
    this.value = wide();
    this.thread = narrow();
    this.name = narrow();
    this.text = narrow();
    this.stack = narrow();
    this.object = narrow();
    this.source = narrow();
    this.waker = narrow();
    this.flags = reader.read(new Uint8Array(this.length));
    const nodes = this.header.nodes + 1;
    /** For each node of the stacks' tree, its caller's node. */
    this.caller = reader.read(new Uint32Array(nodes), 1).map((distance, node) => node - distance);
    this.frame = reader.read(new Uint32Array(nodes), 1);
    this.textBytes = data.subarray(reader.at);
    this.textStarts = new Uint32Array(this.header.texts + 1);
    for (let id = 1; id < this.textStarts.length; id++) {
      const start = this.textStarts[id - 1];
      this.textStarts[id] = this.textBytes.indexOf(NEWLINE, start) + 1;
    }
    this.end = Math.max(this.header.duration, 1000);
    this.events = 0;
    this.#expand();
  }

  /** Fills in what packing left out because it follows from other fields. */
  #expand() {
    const isHeld = this.namesOf("held");
    for (let row = 0, began = 0, newest = 0; row < this.length; row++) {
      const took = this.ended[row];
      began += this.began[row];
      this.began[row] = began;
      this.ended[row] = began + took;
      if (this.count[row] === 1) this.time[row] = this.longest[row] = took;
      this.text[row] = this.text[row] ? this.text[row] - 1 : ++newest;
      if (began + took > this.end) this.end = began + took;
      if (!isHeld[this.name[row]]) this.events += this.count[row];
    }
  }

  /**
   * Says for each name whether it is of one of these kinds.
   * @param {string[]} kinds
   */
  namesOf(...kinds) {
    return Uint8Array.from(this.names, (it) => Number(kinds.includes(it.kind)));
  }

  /** @param {string[]} kinds */
  has(...kinds) {
    return this.names.some((it) => kinds.includes(it.kind));
  }

  /**
   * The texts from `first` up to `end`, with a newline between them.
   * @param {number} first
   */
  texts(first, end = first + 1) {
    const starts = this.textStarts;
    return decoder.decode(this.textBytes.subarray(starts[first], starts[end] - 1));
  }

  /**
   * Whether a row failed, other than with an error such as EAGAIN that only means "not yet".
   * @param {number} row
   */
  isFailure(row) {
    return (this.flags[row] & (FAILED | PASSING)) === FAILED;
  }

  /** @param {number} node */
  functionOf(node) {
    return this.header.frames[this.frame[node]][0];
  }

  /** @param {number} thread */
  threadName(thread) {
    const { name, tid } = this.header.threads[thread];
    return tid ? `${name}/${tid}` : "(no thread)";
  }

  /**
   * What happened in a row, as one line.
   * @param {number} row
   */
  describe(row) {
    const { kind, name } = this.names[this.name[row]];
    const [count, text] = [this.count[row], this.texts(this.text[row])];
    const node = this.stack[row];
    const place = node ? ` in ${this.header.functions[this.functionOf(node)][0]}` : "";
    if (count > 1) {
      const object = this.objects[this.object[row]].name;
      const what = object ? `${name} on ${object}` : name + place;
      return `${number(count)} × ${what}, added up: ${duration(this.time[row])}`;
    }
    if (kind === "sample") return `sample of ${name}${place}`;
    if (kind === "heap") return `allocated ${bytes(this.value[row])}${place}`;
    if (kind === "probe") return `${name} ${text}`;
    return text || name;
  }
}
