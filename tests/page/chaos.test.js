// The report of `onceward chaos` in a real browser.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { chromium } from "playwright-core";

const MARKUP = "</script><img src=x> /* script */";

test("the chaos report draws a run, leads to a failed key, and keeps text as text", async (t) => {
  const dir = mkdtempSync(`${tmpdir()}/onceward-chaos-`);
  t.after(() => rmSync(dir, { recursive: true }));
  const chaos = (...args) => spawnSync(process.env.ONCEWARD_BIN, ["chaos", "--report", dir, ...args], { encoding: "utf8" });
  const real = chaos("--scenario", "kill-own-during-run", "--seed", "1");
  assert.equal(real.status, 0, real.stdout + real.stderr);

  const viewer = await chromium.launch({ executablePath: process.env.CHROMIUM });
  t.after(() => viewer.close());
  const [tab, troubles] = [await viewer.newPage(), []];
  tab.on("pageerror", (error) => troubles.push(error.message));
  tab.on("console", (message) => troubles.push(message.text()));
  tab.on("request", (request) => request.url().includes("report.html") || troubles.push(request.url()));
  await tab.goto(`file://${dir}/report.html`);
  assert.equal(await tab.textContent("#verdict"), "PASSED");
  for (const shade of ["process", "leader", "down", "median", "replayed"]) {
    assert.ok(await tab.locator(`#timeline rect.${shade}`).count(), shade);
  }
  await tab.locator("#timeline a", { hasText: "is killed during the run" }).click();
  assert.match(await tab.innerText("#hit details[open]"), /2 runs, 1 effect.*no answer.*run 2: attempt 2/s);
  const width = async () => Number(await tab.getAttribute("#timeline", "width"));
  const fitted = await width();
  await tab.fill("#zoom", "2");
  assert.equal(await width(), fitted * 4);

  const history = JSON.parse(readFileSync(`${dir}/history.json`, "utf8"));
  history.faults[0].what = MARKUP;
  history.keys[3].rows = 2;
  writeFileSync(`${dir}/history.json`, JSON.stringify(history));
  assert.equal(chaos("--history", `${dir}/history.json`).status, 1);
  await tab.goto(`file://${dir}/report.html`);
  assert.equal(await tab.textContent("#verdict"), "FAILED");
  assert.ok((await tab.innerText("#faults")).includes(MARKUP));
  await tab.getByRole("link", { name: "key 3: it has 2 rows" }).click();
  assert.match(await tab.innerText("#hit details[open]"), /key 3.*2 effects/s);
  assert.deepEqual(troubles, []);
});
