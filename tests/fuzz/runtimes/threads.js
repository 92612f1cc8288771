// Has a thread that waits in each kind of V8's code, and one in a regular expression.
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const cell = new Int32Array(new SharedArrayBuffer(4));

function leaf(ms) {
  return Atomics.wait(cell, 0, ms ? 0 : 1, ms);
}

function middle(ms) {
  return `${leaf(ms)}é`;
}

function outer(ms) {
  return [ms].map((it) => middle(it).length);
}

if (isMainThread) {
  for (const calls of [0, 50, 1000, 200000]) {
    new Worker(__filename, { workerData: calls });
  }
  setTimeout(() => /^(a+)+$/.test(`${"a".repeat(60)}!`), 8000);
} else {
  for (let count = 0; count <= workerData; count++) {
    outer(count < workerData ? 0 : 1e9);
  }
}
