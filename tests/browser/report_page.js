// Opens rtrace's HTML report, and reads it as a user would.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { gunzipSync } from "node:zlib";
import { folder, newPage } from "./harness.js";

/** The width of the threads' names and the height of the time axis, in pixels. */
export const LABELS = 220;
export const AXIS = 20;

/**
 * Opens a report. When the test ends, it fails if the page threw, logged anything, opened a dialog
 * or asked for any file or address but its own.
 */
export async function openReport(test, name, hash = "", options = {}) {
  const page = await newPage(options);
  const url = pathToFileURL(join(folder, name)).href;
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => faults.push(message.text()));
  page.on("dialog", (dialog) => faults.push(dialog.message()));
  page.on("request", (request) => {
    const [asked] = request.url().split("#");
    if (asked !== url && !asked.startsWith("data:")) faults.push(asked);
  });
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${url}#${hash}`);
  await page.waitForSelector("#pane > *");
  await drawn(page);
  return page;
}

/** Waits until the canvases show the present state. */
export const drawn = (page) =>
  page.evaluate(async () => {
    for (let frame = 0; frame < 3; frame++) {
      await new Promise(requestAnimationFrame);
    }
  });

export async function openTab(page, name) {
  await page.getByRole("tab", { name }).click();
}

export async function find(page, text) {
  await page.fill("#find", text);
  await page.press("#find", "Enter");
}

/** Waits until the URL has `key`, and returns the numbers of its value. */
export async function inUrl(page, key) {
  await page.waitForFunction((it) => location.hash.includes(`${it}=`), key);
  const hash = new URLSearchParams(new URL(page.url()).hash.slice(1));
  return hash.get(key).split("-").map(Number);
}

/**
 * Scrolls through the open table. Each line has its cells under their columns' titles, with exact
 * values for numbers.
 */
export const readTable = (page) =>
  page.evaluate(async () => {
    const grid = document.querySelector("[role=grid]");
    if (!grid) return [];
    const heads = [...grid.querySelectorAll("[role=columnheader]")];
    const titles = heads.map((it) => it.textContent.replace(/ [▾▴]$/, ""));
    const lines = [];
    for (let top = 0; top < grid.scrollHeight; top += grid.clientHeight - 66) {
      grid.scrollTop = top;
      await new Promise(requestAnimationFrame);
      await new Promise(requestAnimationFrame);
      for (const line of grid.querySelectorAll("[aria-rowindex]")) {
        const cells = [...line.children].map(({ dataset, textContent }, at) => [
          titles[at],
          dataset.value === undefined ? textContent : Number(dataset.value),
        ]);
        lines[line.ariaRowIndex - 2] = Object.fromEntries(cells);
      }
    }
    return lines;
  });

/** The lines of the table of calls, in the form that `-c --json` gives them. */
export async function readCalls(page) {
  await openTab(page, "Calls");
  const lines = await readTable(page);
  return Object.fromEntries(
    lines.map((it) => [it.Call, [it.Count, it.Errors, it.Time, it.Longest]]),
  );
}

export const callsOfSummary = (lines) =>
  Object.fromEntries(
    lines
      .filter((it) => it.type === "summary")
      .map((it) => [it.name, [it.calls, it.errors, it.wall_ns, it.max_ns]]),
  );

/** How many pixels of the timeline's lanes have the colour that the style sheet calls `name`. */
export async function pixelsOf(page, name) {
  await drawn(page);
  return page.evaluate(
    ([name, left, top]) => {
      const style = getComputedStyle(document.documentElement);
      const hex = style.getPropertyValue(`--${name}`).match(/\w\w/g);
      const wanted = hex.map((it) => Number.parseInt(it, 16));
      const canvas = document.querySelector("#lanes canvas");
      const copy = new OffscreenCanvas(canvas.width, canvas.height);
      const pen = copy.getContext("2d");
      pen.drawImage(canvas, 0, 0);
      const { data } = pen.getImageData(left, top, canvas.width, canvas.height);
      let count = 0;
      for (let at = 0; at < data.length; at += 4) {
        count += wanted.every((byte, index) => data[at + index] === byte);
      }
      return count;
    },
    [name, LABELS, AXIS],
  );
}

/** Everything that the report's file holds about the trace. */
export function storedText(name) {
  const html = readFileSync(join(folder, name), "latin1");
  const [, stored] = html.match(/id="trace">([^<]*)</);
  return html + gunzipSync(Buffer.from(stored, "base64")).toString("latin1");
}
