// Moving through the report with the pointer, the keyboard and the URL.

import assert from "node:assert/strict";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { facts, folder, program, rtrace } from "./harness.js";
import {
  AXIS,
  drawn,
  find,
  inUrl,
  LABELS,
  openReport,
  openTab,
  pixelsOf,
  readTable,
} from "./report_page.js";

const MARKUP = "</script><img src=x onerror=alert(1)>";
const SYMBOL = "<script>alert(1)</script>&";
const marked = join(folder, "<b>&amp;");
copyFileSync(program("phases"), marked);
const phases = facts(
  rtrace(
    ["record", "--syscalls", "--sched", "--faults", "-g"],
    ["--html", "all.html", marked, "150", "100", MARKUP],
  ).stdout,
);

const press = async (page, ...keys) => {
  for (const key of keys) await page.keyboard.press(key);
  await drawn(page);
};

test("the keyboard finds one call, zooms to it and shows its stack", async (t) => {
  const page = await openReport(t, "all.html");
  await press(page, "/");
  await page.keyboard.type('await_waker "read("');
  await press(page, "Enter", "ArrowDown", "Enter");
  assert.equal(await page.innerText("#status"), "1 event");
  assert.match(await page.innerText("#detail .said"), /^read\(3<pipe.* = 1$/);
  assert.match(await page.innerText("#detail .stack"), /await_waker phases.c:/);
  const [read] = await readTable(page);
  const [from, to] = await inUrl(page, "view");
  assert.ok(from < read.Began && to - from < 1.3 * read.Duration);
  assert.ok((await pixelsOf(page, "file")) > 5000, "the call fills the view");
  assert.ok((await pixelsOf(page, "asleep")) > 5000, "and so does its wait");
  assert.ok((await pixelsOf(page, "arrow")) > 0, "which another thread ended");

  await press(page, "l");
  const waker = page.locator(".said button", { hasText: `/${phases.waker}` });
  // The thread may be preempted in its call before it sleeps.
  for (let steps = 0; steps < 20 && !(await waker.count()); steps++) {
    await press(page, ".");
  }
  await waker.click();
  assert.match(await page.innerText("#selection"), RegExp(`/${phases.waker}`));
  await press(page, "l", "ArrowUp", "Enter");
  assert.match(await page.innerText("#selection"), RegExp(`/${phases.pid}`));
  await press(page, "Escape");
  assert.equal(await page.innerText("#selection"), "");
  assert.ok(await page.isHidden("#detail"));
});

test("the pointer selects a span, zooms, and picks an event", async (t) => {
  const page = await openReport(t, "all.html", "tab=events&order=start");
  const { x, y } = await page.locator("#lanes canvas").boundingBox();
  const events = async () =>
    Number((await page.innerText("#status")).replace(/\D/g, ""));
  assert.ok((await pixelsOf(page, "running")) > 100);
  const all = await events();
  await page.mouse.move(x + 1300, y + AXIS + 5);
  await page.mouse.down();
  await page.mouse.move(x + 1100, y + AXIS + 5, { steps: 3 });
  await page.mouse.up();
  const span = await inUrl(page, "span");
  assert.ok(span[0] > 0.7 * span[1] && span[0] < 0.9 * span[1]);
  assert.ok((await events()) > 0 && (await events()) < all);

  await page.keyboard.down("Control");
  await page.mouse.wheel(0, -100);
  await page.keyboard.up("Control");
  const view = await inUrl(page, "view");
  assert.ok(view[0] > 0 && view[0] < span[0]);

  await find(page, 'await_waker "read("');
  await page.click("#selection .chip");
  await page.getByRole("row", { name: /read\(/ }).dblclick();
  await page.getByLabel("Close the details").click();
  await drawn(page);
  await page.mouse.move(x + LABELS + 500, y + AXIS + 18);
  assert.match(await page.innerText("#tip"), /^read\(3<pipe/);
  await page.mouse.down();
  await page.mouse.up();
  assert.match(await page.innerText("#detail .said"), /^read\(3<pipe/);
  assert.equal(await page.locator("#selection .chip").count(), 2);
});

test("the URL keeps the view, and Back undoes a step", async (t) => {
  const page = await openReport(t, "all.html");
  await press(page, "+", "+", "l", "Enter", "t", "2");
  await press(page, "ArrowDown", "ArrowDown", "Enter");
  assert.equal((await inUrl(page, "path")).length, 2);
  const again = await openReport(t, "all.html", page.url().split("#")[1]);
  const look = (it) =>
    it.evaluate(async () => {
      document.activeElement.blur();
      await new Promise((done) =>
        setTimeout(() => requestAnimationFrame(done)),
      );
      const canvases = [...document.querySelectorAll("canvas")];
      return [document.body.querySelector("#report").innerText].concat(
        canvases.map((canvas) => canvas.toDataURL()),
      );
    });
  assert.deepEqual(await look(again), await look(page));

  await openTab(page, "Files");
  await page.waitForURL(/tab=files/);
  await page.goBack();
  await page.waitForSelector(".flame");
  const nonsense =
    "view=9-1&span=x&threads=99&event=1e99&tab=no&path=7-7&name=%";
  const odd = await openReport(t, "all.html", nonsense);
  assert.ok(await odd.isVisible(".summary"));
});

test("it follows the system's theme, and fits a small laptop", async (t) => {
  const viewport = { width: 1280, height: 620 };
  const options = { colorScheme: "dark", viewport };
  const page = await openReport(
    t,
    "all.html",
    "event=9&span=5-9000000",
    options,
  );
  const brightness = () =>
    page.evaluate(() =>
      Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)),
    );
  assert.ok((await brightness()) < 50);
  await press(page, "t");
  assert.ok((await brightness()) > 200);
  assert.ok((await pixelsOf(page, "paper")) > 0);
  for (const key of "12345678") {
    await press(page, key);
    const size = await page.evaluate(() => {
      const { scrollWidth, scrollHeight } = document.documentElement;
      return { width: scrollWidth, height: scrollHeight };
    });
    assert.deepEqual(size, viewport);
  }
});

test("text from the trace stays text", async (t) => {
  rtrace("export", "--format", "html", "--title", MARKUP, "-o", "title.html");
  const page = await openReport(t, "title.html");
  assert.equal(await page.textContent("h1"), MARKUP);
  assert.match(await page.textContent("#finding"), /^<b>&amp;\//);
  for (const [tab, text] of [
    ["Functions", SYMBOL],
    ["Files", MARKUP],
    ["Events", MARKUP],
  ]) {
    await openTab(page, tab);
    await find(page, tab === "Events" ? `"${text}" openat` : text);
    assert.ok((await page.innerText("[role=grid]")).includes(text), tab);
  }
  await press(page, "End");
  assert.ok((await page.innerText("#detail .said")).includes(MARKUP));
  assert.equal(await page.locator("img, #pane script, #detail b").count(), 0);
});

test("it says what was not recorded, and what was lost", async (t) => {
  const only = ["-o", "cpu.data", "--html", "cpu.html"];
  rtrace("record", only, program("phases"), "100", "0");
  const page = await openReport(t, "cpu.html");
  assert.match(await page.innerText("#finding"), /^CPU: .*% in heavy/);
  assert.match(await page.innerText("#legend"), /rtrace record --sched/);
  assert.equal(await page.innerText("#warnings"), "");
  for (const [tab, flag] of [
    ["Calls", "--syscalls"],
    ["Peers", "--syscalls"],
    ["Requests", "--requests"],
  ]) {
    await openTab(page, tab);
    assert.match(await page.innerText("#pane"), RegExp(`record ${flag}`));
  }
  await openTab(page, "Flame graph");
  await page.selectOption("#profile", "heap");
  assert.match(await page.innerText("#pane"), /record --heap/);

  const whole = readFileSync(join(folder, "rtrace.data"));
  writeFileSync(join(folder, "cut.data"), whole.subarray(0, -40));
  rtrace("export", "--format", "html", "-i", "cut.data", "-o", "cut.html");
  const cut = await openReport(t, "cut.html");
  assert.match(await cut.innerText("#warnings"), /lost the rest/);
});

test("an injected failure is marked as one", async (t) => {
  const fault = ["--syscalls", "--fault", "mkdir,mkdirat:error=ENOSPC"];
  const files = ["-o", "fault.data", "--html", "fault.html"];
  rtrace("record", fault, files, "sh", "-c", "mkdir made; true");
  const page = await openReport(t, "fault.html", "tab=events");
  await find(page, "ENOSPC");
  assert.match(await page.innerText("[role=grid]"), /mkdir.*\(INJECTED\)/);
});

test("a thread whose waits were lost is not shown as running", async (t) => {
  // The command stops rtrace, and overflows the rings with short sleeps before a long one.
  const script = `import os, signal, time
for _ in range(40): time.sleep(0.01)
os.kill(os.getppid(), signal.SIGSTOP)
for _ in range(5000): time.sleep(0.00001)
time.sleep(2)
os.kill(os.getppid(), signal.SIGCONT)
time.sleep(0.5)`;
  const options = ["--no-samples", "--sched", "--buffer", "64K"];
  const files = ["-o", "lost.data", "--html", "lost.html"];
  rtrace("record", options, files, "/usr/bin/python3", "-c", script);
  const page = await openReport(t, "lost.html");
  assert.match(await page.innerText("#warnings"), /lost \d+ sched/);
  const asleep = await pixelsOf(page, "asleep");
  assert.ok(asleep > 0 && (await pixelsOf(page, "running")) < asleep);
});
