// What the browser tests share: running rtrace, and opening a page in Chromium.
// `cargo xtask browser` sets the variables that name the programs.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { chromium } from "playwright-core";

export function setting(name) {
  assert.ok(process.env[name], `${name} is not set; run cargo xtask browser`);
  return process.env[name];
}

/** The folder in which rtrace runs. It is removed when the file's tests end. */
export const folder = mkdtempSync(join(tmpdir(), "rtrace-browser-"));

/** The path of a compiled program from tests/programs. */
export const program = (name) => join(setting("RTRACE_TEST_PROGRAMS"), name);

/** Runs rtrace, which must succeed. Returns its `stdout` and `stderr`. */
export function rtrace(...words) {
  const ran = spawnSync(setting("RTRACE_TEST_BINARY"), words.flat(), {
    cwd: folder,
    encoding: "utf8",
    maxBuffer: 1 << 30,
  });
  assert.equal(
    ran.status,
    0,
    `rtrace ${words.flat().join(" ")}: ${ran.stderr}`,
  );
  return ran;
}

export const jsonLines = (text) =>
  text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

/** The `name=N` lines that a program from tests/programs printed. */
export const facts = (text) =>
  Object.fromEntries(
    [...text.matchAll(/^(\w+)=(-?\d+)$/gm)].map(([, name, value]) => [
      name,
      Number(value),
    ]),
  );

let browser;

/** Opens an empty page of a small laptop's size. `options` are those of Playwright's `newPage`. */
export async function newPage(options = {}) {
  browser ??= await chromium.launch({
    executablePath: setting("RTRACE_TEST_CHROMIUM"),
    args: ["--disable-gpu", "--disable-quic"],
  });
  const viewport = { width: 1366, height: 700 };
  const page = await browser.newPage({ viewport, ...options });
  page.setDefaultTimeout(120_000);
  return page;
}

after(async () => {
  await browser?.close();
  rmSync(folder, { recursive: true, force: true });
});
