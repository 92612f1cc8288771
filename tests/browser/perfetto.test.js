// Opens the Perfetto export in Perfetto's own UI, and compares what the UI's trace processor holds
// with rtrace's reports and with what the traced programs printed.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { after, before, test } from "node:test";
import {
  facts,
  folder,
  jsonLines,
  newPage,
  program,
  rtrace,
  setting,
} from "./harness.js";

const TYPES = {
  ".css": "text/css",
  ".html": "text/html",
  ".js": "text/javascript",
  ".wasm": "application/wasm",
};

const server = createServer(async (request, reply) => {
  const path = new URL(request.url, "http://ui").pathname;
  const name = path === "/" ? "index.html" : path;
  const file = join(setting("RTRACE_TEST_PERFETTO_UI"), name);
  const body = await readFile(file).catch(() => undefined);
  const type = TYPES[extname(name)] ?? "application/octet-stream";
  reply.writeHead(body ? 200 : 404, { "content-type": type }).end(body);
});

let page;
let printed;
let events;
const pageErrors = [];

before(async () => {
  const script = `${program("lineage")} && ${program("phases")} 200 100 && :`;
  const sources = "-g --syscalls --sched --faults --buffer 64M".split(" ");
  printed = facts(rtrace("record", sources, "--", "sh", "-c", script).stdout);
  events = jsonLines(rtrace("script", "--json").stdout);
  rtrace("export", "--format", "perfetto", "-o", "trace.pftrace");

  await new Promise((done) => server.listen(0, "127.0.0.1", done));
  const origin = `http://127.0.0.1:${server.address().port}`;
  const viewport = { width: 1200, height: 1100 };
  page = await newPage({ serviceWorkers: "block", viewport });
  page.on("pageerror", (error) => pageErrors.push(error.message));
  // This build asks a fixed port for its trace. No request may leave the browser but those for the
  // UI's own files.
  await page.route(
    (url) => url.origin !== origin,
    (route) => {
      const path = new URL(route.request().url()).pathname;
      if (path === "/localtrace") {
        return route.fulfill({ path: join(folder, "trace.pftrace") });
      }
      return path === "/file_info"
        ? route.fulfill({ status: 404 })
        : route.abort();
    },
  );
  // The flame graph is a canvas, so its labels are collected as they are drawn.
  await page.addInitScript(() => {
    const { fillText } = CanvasRenderingContext2D.prototype;
    window.drawn = new Set();
    CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
      window.drawn.add(text);
      fillText.call(this, text, ...rest);
    };
  });
  await page.goto(`${origin}/?testing=1`);
  await page.waitForFunction(
    () => window.app?.trace && !window.app.isLoadingTrace,
  );
  // The UI selects the last process's samples by itself, and must not do so during a test.
  await page.waitForFunction(
    () => window.app.trace.selection.selection.kind === "area",
  );
});

after(() => server.close());

/** Runs SQL in the UI's trace processor. Each row is an array. */
const query = (sql) =>
  page.evaluate(async (sql) => {
    const result = await window.app.trace.engine.query(sql);
    const rows = [];
    for (const row = result.iter({}); row.valid(); row.next()) {
      const cells = result.columns().map((name) => row.get(name));
      rows.push(cells.map((it) => (typeof it === "bigint" ? Number(it) : it)));
    }
    return rows;
  }, sql);

const table = async (sql) => Object.fromEntries(await query(sql));
const ofType = (type) => events.filter((event) => event.type === type);

/** Adds up `[key, amount]` pairs, and leaves out the keys that come to 0. */
function totals(pairs) {
  const sums = {};
  for (const [key, amount] of pairs.filter(([, amount]) => amount)) {
    sums[key] = (sums[key] ?? 0) + amount;
  }
  return sums;
}

const STATES = `select slice.*, tid, utid from slice
  join thread_track track on track.id = track_id join thread using (utid)
  where track.name = 'state'`;

test("the trace opens with no import error, and every slice ends", async () => {
  assert.deepEqual(ofType("lost"), []);
  const errors = "select name from stats where severity != 'info' and value";
  assert.deepEqual(await query(errors), []);
  assert.deepEqual(await query("select name from slice where dur < 0"), []);
  assert.deepEqual(pageErrors, []);
});

test("each function has the samples that report gives it", async () => {
  const { rows } = JSON.parse(rtrace("report", "--inline", "--json").stdout);
  const found = await table(`select frame.name, count() from perf_sample
    join stack_profile_callsite site on site.id = callsite_id
    join stack_profile_frame frame on frame.id = frame_id group by 1`);
  const expected = totals(rows.map((row) => [row.symbol, row.self_count]));
  const sum = (counts) => Object.values(counts).reduce((a, b) => a + b);
  assert.equal(sum(found), sum(expected));
  for (const name of ["heavy", "light", "<script>alert(1)</script>&"]) {
    assert.ok(expected[name] > 0, name);
    assert.equal(found[name], expected[name], name);
  }
});

test("selecting a process's samples draws their flame graph", async () => {
  const [[upid]] = await query(
    `select upid from process where pid = ${printed.pid}`,
  );
  await page.evaluate((upid) => {
    const { selection, traceInfo, tracks } = window.app.trace;
    const isSamples = ({ tags }) =>
      tags?.kind === "PerfSamplesProfileTrack" &&
      tags.upid === upid &&
      tags.utid === undefined;
    const trackUris = [tracks.findTrack(isSamples).uri];
    const { start, end } = traceInfo;
    selection.selectArea({ start, end, trackUris });
    window.raf.scheduleFullRedraw();
  }, upid);
  const own = ofType("sample").filter((it) => it.pid === printed.pid);
  await page.waitForFunction(
    (labels) => labels.every((label) => window.drawn.has(label)),
    [`root: ${own.length} (100.00%)`, "heavy", "through", "light"],
  );
});

test("syscalls and counters add up to what -c and script count", async () => {
  const summary = jsonLines(rtrace("script", "-c", "--json").stdout);
  const expected = totals(summary.map((line) => [line.name, line.calls]));
  const slices = await table(
    "select name, count() from slice where category = 'syscall' group by 1",
  );
  for (const name of ["read", "write", "mmap", "wait4"]) {
    assert.ok(expected[name] > 0, name);
    assert.equal(slices[name], expected[name], name);
  }
  const counters = await table(`select name, sum(value) from counter
    join process_counter_track track on track.id = track_id group by 1`);
  const all = Object.values(expected).reduce((a, b) => a + b);
  assert.equal(counters["syscalls per 10 ms"], all);
  assert.equal(counters["page faults per 10 ms"], ofType("fault").length);
  const written = ofType("syscall").filter((it) => it.name === "write");
  assert.equal(
    counters["bytes written per 10 ms"],
    written.reduce((sum, it) => sum + it.ret, 0),
  );
});

test("a thread's states fill its life, and last as long as its waits", async () => {
  const own = `(${STATES} and tid = ${printed.pid})`;
  const waits = await table(
    `select name, sum(dur) from ${own} where name != 'running' group by 1`,
  );
  const parts = ofType("sched")
    .filter((wait) => wait.tid === printed.pid)
    .flatMap((wait) => [
      [wait.state, wait.blocked_ns],
      [wait.state === "preempted" ? "preempted" : "runnable", wait.runq_ns],
    ]);
  assert.deepEqual(waits, totals(parts));
  assert.ok(waits.sleeping >= 50e6, JSON.stringify(waits));
  const [[running]] = await query(`select sum(dur) from (${STATES})
    where name = 'running' and tid in (${printed.pid}, ${printed.waker})`);
  // Time on a CPU includes interrupts and steal, so the program's clock gives only a lower bound.
  assert.ok(running > 0.95 * printed.cpu_ns, `${running} ${printed.cpu_ns}`);
  const unexplained = `select max(ts + dur) - min(ts) - sum(dur) from ${own}`;
  assert.deepEqual(await query(unexplained), [[0]]);
  assert.deepEqual(await query(`${STATES} and depth > 0`), []);
});

test("an arrow goes from the waker to the thread that it woke", async () => {
  const wakers = await query(`select waker.tid from flow
    join (${STATES}) woken on woken.id = slice_in
    join slice wake on wake.id = slice_out
    join thread_track track on track.id = wake.track_id
    join thread waker on waker.utid = track.utid
    where woken.tid = ${printed.pid} and woken.name = 'runnable'`);
  assert.ok(wakers.flat().includes(printed.waker), `${wakers}`);
});

test("each process has its command line and its parent", async () => {
  const described = (pid) =>
    query(`select child.cmdline, parent.pid from process child
      join process parent on parent.upid = child.parent_upid
      where child.pid = ${pid}`);
  const lineage = program("lineage");
  for (const [name, command, parent] of [
    ["forked", lineage, "root"],
    ["vforked", `${lineage} exit 4`, "root"],
    ["twice", `${lineage} exit 5`, "root"],
    ["usurped", `${lineage} exit 6`, "root"],
    ["orphan", lineage, "deserter"],
  ]) {
    const expected = [[command, printed[parent]]];
    assert.deepEqual(await described(printed[name]), expected, name);
  }
});

test("only the traced threads are in the trace", async () => {
  const traced = new Set(events.map((event) => event.tid).filter(Boolean));
  const found = await query("select tid from thread where tid order by 1");
  assert.deepEqual(
    found.flat(),
    [...traced].sort((a, b) => a - b),
  );
  const own = "select string_value from args where string_value glob";
  assert.deepEqual(await query(`${own} 'woken by rtrace-*'`), []);
});
