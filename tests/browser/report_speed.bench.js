// Measures the report of about a million events: its size, and the time to open and to pan it. Each
// time is also given as a ratio to that of a trace with a few events. It needs redis-server.

import { statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { folder, rtrace } from "./harness.js";
import { find, openReport, openTab } from "./report_page.js";

const REDIS = `redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null &
  until [ -S redis.sock ]; do sleep 0.1; done
  redis-benchmark -s redis.sock -t set,get -c 4 -n "$0" -q >/dev/null; kill $!`;
const FIND = `find /usr /usr /usr /usr /usr /usr /usr /usr -printf '%s\\n' | head -n "$0" >/dev/null`;

/** Each load's shell script, and its flags. The script's argument sets how much it does. */
const LOADS = [
  ["redis", REDIS, ["--requests"]],
  ["find", FIND, ["--syscalls", "--sched"]],
];

async function timed(action) {
  const start = performance.now();
  await action();
  return performance.now() - start;
}

/** The mean time from one frame to the next while the view, a quarter of the run, is panned. */
async function frameTime(page) {
  for (const key of "++") await page.keyboard.press(key);
  return page.evaluate(async () => {
    const [canvas, frames] = [document.querySelector("#lanes canvas"), 120];
    const start = performance.now();
    for (let frame = 0; frame < frames; frame++) {
      canvas.dispatchEvent(new WheelEvent("wheel", { deltaX: 10 }));
      await new Promise(requestAnimationFrame);
    }
    return (performance.now() - start) / frames;
  });
}

async function measure(t, script, flags, amount) {
  const command = ["sh", "-c", script, String(amount)];
  rtrace("record", flags, "--buffer", "256M", command);
  const words = ["export", "--format", "html", "-o", "speed.html"];
  const writing = await timed(() => rtrace(words));
  let page;
  const opening = await timed(async () => {
    page = await openReport(t, "speed.html");
  });
  const [events] = (await page.innerText("#about")).match(/[\d,]+(?= event)/);
  const frame = await frameTime(page);
  await openTab(page, "Events");
  const search = await timed(() => find(page, "close"));
  await page.close();
  const megabytes = statSync(join(folder, "speed.html")).size / 1e6;
  return {
    events: Number(events.replaceAll(",", "")),
    megabytes,
    writing,
    opening,
    frame,
    search,
  };
}

for (const [name, script, flags] of LOADS) {
  test(name, async (t) => {
    // The trial comes first, since it also starts the browser.
    const trial = await measure(t, script, flags, 20_000);
    const small = await measure(t, script, flags, 10);
    const amount = Math.round((20_000 * 1e6) / (trial.events - small.events));
    const large = await measure(t, script, flags, amount);
    t.diagnostic(`${large.events} events, ${large.megabytes.toFixed(1)} MB`);
    for (const key of ["writing", "opening", "frame", "search"]) {
      const ratio = (large[key] / small[key]).toFixed(1);
      t.diagnostic(
        `${key}: ${large[key].toFixed(0)} ms, ${ratio} times that of ${small.events} events`,
      );
    }
  });
}
