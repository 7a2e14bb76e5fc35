// The shared cases of routes.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { createFetch, routesFromOpenApi, type Route } from "../src/index.js";
import { SDK, cases } from "./harness.js";

interface Source {
  routes?: (string | Route)[];
  openapi?: string;
  prefix?: string;
}

const DOCUMENTS = `${SDK}../../shared/openapi/`;

/** Sends a request, and returns the names of its key headers. */
function keyHeaders({ routes, openapi, prefix }: Source) {
  const fetch = createFetch({
    routes: openapi === undefined ? routes : routesFromOpenApi(openapi, { prefix }),
    fetch: (input, init) => Promise.resolve(Response.json([...new Request(input, init).headers.keys()])),
  });
  return async (method = "", path = "") =>
    (await (await fetch(`http://api.test${path}`, { method })).json()) as string[];
}

for (const source of cases<Source & { name: string; requests: Record<string, string | null> }>("routes")) {
  test(`the key goes to declared routes: ${source.name}`, async () => {
    const send = keyHeaders(source);
    for (const [line, header] of Object.entries(source.requests)) {
      assert.deepEqual(await send(...line.split(" ")), header ? [header] : [], line);
    }
  });
}

for (const source of cases<Source & { message: string }>("bad_routes")) {
  test(`bad routes name the cause: ${source.message}`, () => {
    assert.throws(() => keyHeaders(source), new RegExp(source.message));
  });
}

for (const { file, keyed, prefix } of cases<{ file: string; keyed: number; prefix: string }>("documents")) {
  test(file, { skip: !existsSync(DOCUMENTS) && "../shared/openapi is absent" }, async () => {
    const routes = routesFromOpenApi(readFileSync(DOCUMENTS + file, "utf8"));
    assert.ok(routes.every(({ path }) => path.startsWith(prefix)));
    const send = keyHeaders({ routes });
    assert.equal((await Promise.all(routes.map(({ method, path }) => send(method, path)))).flat().length, keyed);
  });
}
