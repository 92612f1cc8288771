// Every recording of an earlier release, and so every kind of event, opens in the report.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { jsonLines, rtrace } from "./harness.js";
import { drawn, openReport } from "./report_page.js";

const recordings = join(import.meta.dirname, "../recordings");
const names = readdirSync(recordings, { recursive: true });

test("the report lists each recording's events and losses", async (t) => {
  const files = names.filter((name) => name.endsWith(".data"));
  assert.ok(files.length > 30);
  let page;
  for (const name of files) {
    const input = ["-i", join(recordings, name)];
    rtrace("export", "--format", "html", "-o", "old.html", input);
    await page?.reload();
    page ??= await openReport(t, "old.html");
    await page.waitForSelector("#pane > *");
    for (const key of "12345678") await page.keyboard.press(key);
    await drawn(page);

    const lines = jsonLines(rtrace("script", "--json", input).stdout);
    // The page adds requests. It shows a blocked call once, and no freed memory.
    const unlisted = ["start", "end", "notice", "lost", "blocked", "heap"];
    const events = lines.filter((it) => !unlisted.includes(it.type)).length;
    const count = Number((await page.innerText("#status")).replace(/\D/g, ""));
    const mayHaveMore = lines.some(
      (it) =>
        it.type === "heap" ||
        it.name === "socket" ||
        /^accept|^recv/.test(it.name),
    );
    assert.ok(
      count === events || (mayHaveMore && count > events),
      `${name}: ${count} of ${events}`,
    );
    if (lines.some((it) => it.type === "lost")) {
      assert.match(await page.innerText("#warnings"), /^rtrace lost/, name);
    }
  }
});
