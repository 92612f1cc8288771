// Finds the events that have some words in their text, their thread's name or their stack.

/** @import { Trace } from "#trace" */

/** How many texts are decoded and searched at once. */
const BATCH = 2048;

/**
 * Keeps the rows that have every word of `query`, and none of those that begin with a minus.
 * Quotes make one word of several.
 * @param {Trace} trace
 * @param {Uint32Array} rows
 * @param {string} query
 */
export function search(trace, rows, query) {
  const words = query.toLowerCase().matchAll(/(-(?=[^\s\d]))?(?:"([^"]+)"|(\S+))/g);
  let found = rows;
  for (const [, minus, quoted, plain] of words) {
    const has = matcher(trace, quoted ?? plain);
    found = found.filter((row) => has(row) !== Boolean(minus));
  }
  return found;
}

/**
 * @param {Trace} trace
 * @param {string} word In lower case.
 * @returns {(row: number) => boolean}
 */
function matcher(trace, word) {
  const has = (/** @type {string} */ text) => text.toLowerCase().includes(word);
  const { header } = trace;
  const texts = new Uint8Array(header.texts);
  for (let first = 0; first < header.texts; first += BATCH) {
    const end = Math.min(first + BATCH, header.texts);
    const batch = trace.texts(first, end).toLowerCase();
    if (!batch.includes(word)) continue;
    batch.split("\n").forEach((text, index) => {
      texts[first + index] = Number(text.includes(word));
    });
  }
  const functions = header.functions.map(([label]) => has(label));
  const stacks = new Uint8Array(trace.caller.length);
  for (let node = 1; node < stacks.length; node++) {
    const own = functions[trace.functionOf(node)];
    stacks[node] = stacks[trace.caller[node]] || Number(own);
  }
  const names = trace.names.map((it) => has(it.name));
  const objects = trace.objects.map((it) => has(it.name));
  const threads = header.threads.map((_, it) => has(trace.threadName(it)));
  return (row) =>
    Boolean(
      texts[trace.text[row]] ||
        stacks[trace.stack[row]] ||
        names[trace.name[row]] ||
        objects[trace.object[row]] ||
        threads[trace.thread[row]],
    );
}
