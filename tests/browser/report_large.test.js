// A trace with more events than a page holds.

import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { folder, jsonLines, rtrace } from "./harness.js";
import {
  callsOfSummary,
  find,
  openReport,
  openTab,
  readCalls,
  readTable,
} from "./report_page.js";

const BYTES = 640_000;

test("beyond its limit the page summarises, and says so", async (t) => {
  rtrace(
    ["record", "--syscalls", "--sched", "--buffer", "256M", "--fail-on-loss"],
    ["--html", "large.html", "dd", "if=/dev/zero", "of=/dev/null", "bs=1"],
    `count=${BYTES}`,
  );
  assert.ok(statSync(join(folder, "large.html")).size < 20e6);
  const page = await openReport(t, "large.html");
  assert.match(await page.innerText("#warnings"), /^Summarised: .* 1,200,000/);

  const summary = jsonLines(rtrace("script", "-c", "--json").stdout);
  assert.deepEqual(await readCalls(page), callsOfSummary(summary));
  await openTab(page, "Files");
  await find(page, "/dev/zero");
  assert.equal((await readTable(page))[0].Read, BYTES);

  await openTab(page, "Events");
  await page.locator("[role=grid]").press("End");
  assert.match(await page.innerText("#detail .said"), /exit/);
  await find(page, "openat /dev/zero");
  assert.match((await readTable(page))[0].Event, /^openat\(.*O_RDONLY/);
});
