// The report's numbers agree with those of `-c`, `report` and `--why`, and with the traced program.

import assert from "node:assert/strict";
import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { facts, folder, jsonLines, program, rtrace } from "./harness.js";
import {
  AXIS,
  callsOfSummary,
  find,
  inUrl,
  openReport,
  openTab,
  pixelsOf,
  readCalls,
  readTable,
  storedText,
} from "./report_page.js";

const SIZE = 70_000;
const server = join(import.meta.dirname, "../programs/slow_page.py");
writeFileSync(join(folder, "source"), "hunter2".repeat(SIZE / 7));
const shop = facts(
  rtrace(
    ["record", "--requests", "-g", "--faults", "-o", "shop.data"],
    ["--html", "shop.html", "/usr/bin/python3", server, "source"],
  ).stdout,
);

const summary = (...words) =>
  callsOfSummary(jsonLines(rtrace("script", "-c", "--json", ...words).stdout));

/** Checks the page's table of functions against `rtrace report` with these words. */
async function compareFunctions(page, profile, ...words) {
  const flags = ["--json", "--inline", "--sort", "module,symbol"];
  const printed = rtrace("report", "--profile", profile, flags, ...words);
  const { rows } = JSON.parse(printed.stdout);
  await openTab(page, "Functions");
  await page.selectOption("#profile", profile);
  const sorted = (lines) => lines.filter((it) => it[3] > 0).sort();
  const name = (label) => label.replace(/ \(.*\)$/, "");
  const shown = (await readTable(page))
    .filter((it) => it.Function !== "[truncated]")
    .map((it) => [name(it.Function), it.Module, it.Itself, it["In all"]]);
  const expected = rows.map((it) => [
    name(it.symbol),
    it.module ?? "",
    it.self,
    it.total,
  ]);
  assert.ok(expected.length > 1, printed.stdout);
  assert.deepEqual(sorted(shown), sorted(expected));
}

const tall = { viewport: { width: 1366, height: 2400 } };

test("it opens on the finding and the slowest request", async (t) => {
  const page = await openReport(t, "shop.html");
  const why = rtrace("script", "--why", "-i", "shop.data").stdout.split("\n");
  assert.equal(await page.textContent("#finding"), why[0]);
  const lines = await page.locator(".summary pre > *").allTextContents();
  assert.ok(lines.length > 3);
  assert.deepEqual(lines, why.slice(0, lines.length));
  const slowest = page.locator(".entry").first();
  assert.match(await slowest.innerText(), /GET \/slow.*wait_for_stock/s);

  await slowest.click();
  const [from, to] = await inUrl(page, "span");
  assert.ok(to - from >= 400e6);
  assert.match(await page.innerText("#selection"), RegExp(`/${shop.slow_tid}`));
  assert.ok((await pixelsOf(page, "request")) > 5000);
  await openTab(page, "Functions");
  await page.selectOption("#profile", "blocked");
  await find(page, "wait_for_stock");
  const [sleep] = await readTable(page);
  assert.ok(sleep["In all"] >= 300e6 && sleep["In all"] <= to - from);
});

test("calls are those of -c, for all threads and for one", async (t) => {
  const page = await openReport(t, "shop.html", "order=start", tall);
  assert.deepEqual(await readCalls(page), summary("-i", "shop.data"));
  await page.click("#lanes canvas", { position: { x: 40, y: AXIS + 8 } });
  const [, tid] = (await page.innerText("#selection")).match(/\/(\d+)/);
  const own = summary("-i", "shop.data", "--tid", tid);
  assert.notDeepEqual(own, summary("-i", "shop.data"));
  assert.deepEqual(await readCalls(page), own);
});

test("a span has the calls that overlap it, cut to its edges", async (t) => {
  const page = await openReport(t, "shop.html", "tab=events", tall);
  await find(page, "clock_nanosleep");
  const sleep = (await readTable(page)).find((it) => it.Duration > 300e6);
  const span = `span=${sleep.Began + 100e6}-${sleep.Began + 250e6}`;
  await page.evaluate((hash) => location.replace(hash), `#${span}`);
  await page.waitForSelector("#selection .chip");
  const calls = await readCalls(page);
  const [count, , time] = calls.clock_nanosleep;
  assert.deepEqual([count, Math.round(time)], [1, 150e6]);
  assert.equal(calls.execve, undefined);
});

test("files, peers and requests are what the program says", async (t) => {
  const page = await openReport(t, "shop.html", "tab=files");
  await find(page, folder);
  const files = await readTable(page);
  const file = (name) => files.find((it) => it.File === join(folder, name));
  assert.equal(file("source").Read, SIZE + 100);
  assert.equal(file("copy").Written, shop.written);
  assert.equal(statSync(join(folder, "copy")).size, shop.written);

  await openTab(page, "Peers");
  const peers = await readTable(page);
  const peer = (name) => peers.find((it) => it.Peer === name);
  const asked = peer(`tcp to 127.0.0.1:${shop.port}`);
  const served = peer(`tcp from 127.0.0.1 to 127.0.0.1:${shop.port}`);
  assert.ok(asked.Written > 40 * shop.fast);
  assert.equal(asked.Written, served.Read);
  assert.equal(asked.Failed, 0);
  assert.equal(peer(`tcp to 127.0.0.1:${shop.closed}`).Failed, 1);

  await openTab(page, "Requests");
  const requests = await readTable(page);
  const count = (name) => requests.find((it) => it.Request === name).Count;
  assert.equal(count("sent: http GET /fast"), shop.fast);
  assert.equal(count("http GET /fast"), shop.fast);
  await page.getByRole("row", { name: /^http GET \/fast/ }).click();
  assert.match(await page.innerText("#status"), RegExp(`${shop.fast} events`));
});

test("functions are those of report, in every profile", async (t) => {
  const words = ["--sched", "--faults", "-g", "--html", "phases.html"];
  rtrace("record", words, program("phases"), "150", "100");
  const page = await openReport(t, "phases.html", "", tall);
  for (const profile of ["cpu", "blocked", "faults"]) {
    await compareFunctions(page, profile);
  }
  const { duration_ns } = JSON.parse(rtrace("report", "--json").stdout);
  const [from, to] = [0.1, 0.8].map((it) => Math.round(it * duration_ns));
  const part = await openReport(t, "phases.html", `span=${from}-${to}`, tall);
  const seconds = [from, to].map((it) => (it / 1e9).toFixed(9));
  await compareFunctions(part, "cpu", "--time", seconds.join(","));

  rtrace("record", "--heap", "--html", "heap.html", program("leaky"));
  const heap = await openReport(t, "heap.html", "", tall);
  await compareFunctions(heap, "heap");
  await compareFunctions(heap, "allocs");
});

test("the contents of buffers are left out unless -s asks for them", () => {
  process.env.SHOP_TOKEN = "hunter2";
  const command = ["/usr/bin/python3", server, "source"];
  const exported = (...words) => {
    rtrace("export", "--format", "html", "-o", "secret.html", ...words);
    return storedText("secret.html");
  };
  rtrace("record", "--syscalls", "-v", "--html", "secret.html", command);
  assert.ok(storedText("secret.html").includes(join(folder, "source")));
  assert.ok(!storedText("secret.html").includes("hunter2"));
  assert.ok(exported("-s", "32").includes("hunter2"));

  rtrace("record", "--requests", "-s", "200", "--html", "secret.html", command);
  assert.ok(storedText("secret.html").includes("Cookie: hunter2"));
  assert.ok(exported().includes("GET /slow"));
  assert.ok(!exported().includes("hunter2"));
  assert.ok(!/GET \/slow|slow_page.py source/.test(exported("-s", "0")));

  rtrace("record", "--requests", "--html", "secret.html", "true", "hunter2");
  assert.ok(!storedText("secret.html").includes("hunter2"));

  rtrace("record", "--func", "typed", program("probed"));
  const [, string] = rtrace("script").stdout.match(/typed\(.*?("[^"]+")/);
  assert.ok(exported("-s", "32").includes(string));
  assert.ok(exported().includes("typed(") && !exported().includes(string));
});
