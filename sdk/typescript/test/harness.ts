// The cases and the servers that this suite shares with the Python one.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import type { TestContext } from "node:test";
import { fileURLToPath } from "node:url";
import { parse } from "yaml";
import { clock } from "../src/clock.js";

/** The sdk folder, seen from build/test. */
export const SDK = fileURLToPath(new URL("../../../", import.meta.url));

export function cases<Case>(section: string): Case[] {
  const found = (parse(readFileSync(`${SDK}cases.yaml`, "utf8")) as Record<string, Case[]>)[section];
  if (!found) throw new Error(`cases.yaml has no ${section}`);
  return found;
}

let control: Promise<string> | undefined;

/** It stops when this process does, since its stdin then closes. */
async function start(): Promise<string> {
  const child = spawn("python3", [`${SDK}harness`], { stdio: ["pipe", "pipe", "inherit"] });
  const [url] = (await once(createInterface(child.stdout), "line")) as [string];
  for (const handle of [child, child.stdin, child.stdout]) (handle as { unref(): void }).unref();
  return url;
}

/** Sends a command to the servers of sdk/harness. */
export async function harness<Answer>(name: string, body: object = {}): Promise<Answer> {
  control ??= start();
  const response = await fetch((await control) + name, { method: "POST", body: JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as Answer;
}

/** Skips every backoff, moves the clock on by it, and lists it in seconds. */
export function skipWaits(t: TestContext): number[] {
  const waits: number[] = [];
  t.mock.method(clock, "now", () => performance.now() + 1000 * waits.reduce((sum, wait) => sum + wait, 0));
  t.mock.method(clock, "sleep", (ms: number) => Promise.resolve(void waits.push(ms / 1000)));
  return waits;
}
