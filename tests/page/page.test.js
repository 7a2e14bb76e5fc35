// The status page in a real browser, against a real `onceward dev`.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, before, test } from "node:test";
import { chromium } from "playwright-core";

const dir = mkdtempSync(`${tmpdir()}/onceward-page-`);
let dev, banner, browser;

/** `dev` needs a run of ports, which the system cannot hand out: try runs below those that it does, until one is free. */
async function startDev() {
  for (let tries = 1; ; tries++) {
    const port = String(randomInt(10000, 30000));
    dev = spawn(process.env.ONCEWARD_BIN, ["dev", "--supervised", "--data-dir", `${dir}/${tries}`, "--base-port", port]);
    let errors = "";
    banner = "";
    dev.stderr.on("data", (chunk) => (errors += chunk));
    const ready = await new Promise((resolve) => {
      dev.stdout.on("data", (chunk) => (banner += chunk).includes("Ctrl-C") && resolve(true));
      dev.on("close", () => resolve(false));
    });
    if (ready) return;
    assert.ok(tries < 10 && errors.includes("in use"), errors);
  }
}

before(async () => {
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  [browser] = await Promise.all([chromium.launch({ executablePath: process.env.CHROMIUM, args }), startDev()]);
});

after(async () => {
  await browser?.close();
  if (dev.kill()) await once(dev, "close");
  rmSync(dir, { recursive: true });
});

/** A new tab. Its test fails if a script throws or the content security policy blocks anything. */
async function open(t, url, options) {
  const page = await browser.newPage({ viewport: { width: 1100, height: 900 }, ...options });
  const faults = [];
  page.setDefaultTimeout(60000);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
  t.after(() => page.close().then(() => assert.deepEqual(faults, [])));
  await page.goto(url);
  return page;
}

const sees = (page, selector, text) => page.locator(selector).filter({ hasText: text }).first().waitFor();
const picture = (page, name) =>
  process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, fullPage: true });

test("dev's link pays, replays, refuses, and outlives the node that it kills", async (t) => {
  const page = await open(t, banner.match(/http:\S+#token=\S+/)[0]);
  await sees(page, "#health", "Healthy");
  assert.ok(!page.url().includes("token"));
  assert.equal(await page.locator("#nodes li").count(), 3);
  assert.equal(await page.locator("#nodes .leader").count(), 1);

  await page.click("#send");
  await sees(page, "#story tr", /n1201 ran.*pay_demo_1001/);
  await page.click("#retry");
  await sees(page, "#story tr", /n2201 replayed.*pay_demo_1001/);
  await page.click("#alter");
  await sees(page, "#story tr", "n3422 reused");
  await sees(page, "#ledger", ": 1. Times the API ran: 1.");
  await sees(page, "#keys li", "Completed1");
  await sees(page, "#traffic li", /Mean commit time[\d.,]+ ms/);
  await picture(page, "paid");

  // n1 is next, and is the node that served the page's files.
  await page.click("#crash");
  await sees(page, "#nodes .down", "n1");
  await picture(page, "killed");
  await sees(page, "#story tr", /201 taken over.*pay_demo_1002/);
  await sees(page, "#ledger", ": 1. Times the API ran: 2.");
  await sees(page, "#health", "Healthy");
  await picture(page, "taken-over");
});

test("a node's own page needs the token, lists held keys, and has no powers", async (t) => {
  const [api, token] = [banner.match(/n2 .* api (\S+)/)[1], banner.match(/#token=(\S+)/)[1]];
  const claim = { caller: "page", key: "held", fingerprint: "f", lease_ms: 1000, on_unknown: "hold" };
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const { id } = await (await fetch(`${api}/v1/claim`, { method: "POST", headers, body: JSON.stringify(claim) })).json();

  const page = await open(t, api, { colorScheme: "dark" });
  await page.fill("#token", "not-the-token-of-this-cluster");
  await page.keyboard.press("Enter");
  await sees(page, "#login-error", "does not accept");
  assert.ok(await page.isHidden("#cluster"));
  await picture(page, "login");

  await page.fill("#token", ` ${token} `);
  await page.keyboard.press("Enter");
  await sees(page, "#held tr", new RegExp(`${id}.*held`));
  assert.ok(await page.isHidden("#playground"));
  await picture(page, "held");

  await page.dblclick("#held td", { position: { x: 20, y: 15 } });
  for (let refreshes = 0; refreshes < 2; refreshes++) await page.waitForResponse(/v1\/keys/);
  assert.equal((await page.evaluate("getSelection().toString()")).trim(), id);

  await page.setViewportSize({ width: 380, height: 800 });
  assert.ok(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"));
  await picture(page, "phone");

  process.kill(Number(banner.match(/n2 .* pid (\d+)/)[1]), "SIGKILL");
  await sees(page, "#health", "No answer");
  await sees(page, "#health", "Healthy");
});
