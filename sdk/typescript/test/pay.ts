// The payments of the cluster tests. It runs in Node, and bundled in a browser.

import { createFetch } from "../src/index.js";

export interface Paid {
  /** Each call's reference, key and payment id. */
  rows: unknown[][];
  replays: number;
  /** The problems that were retried. */
  codes: unknown[];
}

export async function pay(url: string, calls: number, atOnce: number): Promise<Paid> {
  const paid: Paid = { rows: [], replays: 0, codes: [] };
  // A third of the tries go to the dead node, so one call in thousands would use up the default retries.
  const retry = { retries: 30, backoffMs: 20, maxBackoffMs: 1000 };
  const fetch = createFetch({ retry, onRetry: ({ code }) => paid.codes.push(code) });
  const references = Array.from({ length: calls }, (_, number) => `order-${number}`).values();
  const worker = async () => {
    for (const reference of references) {
      const body = JSON.stringify({ accountId: "acc_demo", amount: 150000, currency: "VND", reference });
      const response = await fetch(url, { method: "POST", headers: { "content-type": "application/json" }, body });
      if (response.status !== 201) throw new Error(`${reference}: ${response.status} ${await response.text()}`);
      const { paymentId } = (await response.json()) as { paymentId: string };
      paid.rows.push([reference, response.idempotencyKey, paymentId]);
      paid.replays += Number(response.replayed);
    }
  };
  await Promise.all(Array.from({ length: atOnce }, worker));
  return paid;
}
