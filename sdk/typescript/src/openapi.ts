// Routes from an OpenAPI 3 document. Only this module imports the YAML parser, so a bundle that doesn't use it stays small.

import { parse } from "yaml";
import { KEY_HEADER, KEY_HEADERS, WRITES, decoded, type Route } from "./routes.js";

type Fields = Record<string, unknown>;

const MOST_URLS = 1024;

/**
 * The writes of a document: its JSON or YAML text, or the parsed object.
 *
 * A write gets a key if it has `x-dt-idempotent`, or declares an `Idempotency-Key` or `X-Idempotency-Key` header.
 * `prefix` replaces the path of the document's `servers`.
 */
export function routesFromOpenApi(document: string | object, { prefix }: { prefix?: string } = {}): Route[] {
  const root = ((typeof document === "string" ? parsed(document) : document) ?? {}) as Fields;
  if (!/^3(\.|$)/.test(String(root.openapi))) {
    throw new TypeError("not an OpenAPI 3 document: it has no `openapi: 3.x` (pass its text or the parsed object)");
  }
  const routes: Route[] = [];
  for (const [path, entry] of Object.entries(fields(root.paths ?? {}, "paths"))) {
    if (path.startsWith("x-")) continue;
    const item = resolve(root, entry ?? {}, path);
    // Some generators tell the operations of one path apart by a query or a fragment.
    const template = path.replace(/[?#].*/, "");
    for (const method of WRITES.filter((write) => write.toLowerCase() in item)) {
      const name = `${method} ${path}`;
      const operation = fields(item[method.toLowerCase()] ?? {}, name);
      const header = keyHeader(root, item, operation, name);
      const servers = [operation, item, root].map((level) => list(level.servers)).find((found) => found.length);
      for (const start of new Set(prefix === undefined ? (servers ?? [{}]).flatMap(serverPaths) : [prefix])) {
        routes.push({ method, path: `/${start}/${template}`.replace(/\/+/g, "/"), header });
      }
    }
  }
  return routes;
}

function parsed(document: string): unknown {
  const text = document.replace(/^\uFEFF/, "");
  try {
    return text.trimStart().startsWith("{") ? JSON.parse(text) : parse(text, { merge: true, maxAliasCount: 10_000 });
  } catch (cause) {
    throw new TypeError(`the OpenAPI document can't be parsed: ${(cause as Error).message}`, { cause });
  }
}

function keyHeader(root: Fields, item: Fields, operation: Fields, name: string): string | null {
  const level = [operation, item]
    .flatMap(Object.entries<unknown>)
    .find(([field]) => field.toLowerCase() === "x-dt-idempotent")?.[1];
  if (level !== undefined && level !== "required" && level !== "optional") {
    throw new TypeError(`${name}: x-dt-idempotent must be required or optional, not ${JSON.stringify(level)}`);
  }
  const declared = [...list(operation.parameters), ...list(item.parameters)]
    .map((entry) => resolve(root, entry, name))
    .filter((parameter) => parameter.in === "header")
    .map((parameter) => String(parameter.name).trim().toLowerCase());
  return KEY_HEADERS.find((header) => declared.includes(header.toLowerCase())) ?? (level ? KEY_HEADER : null);
}

function resolve(root: Fields, start: unknown, name: string): Fields {
  const seen = new Set<string>();
  let node = fields(start, name);
  while ("$ref" in node) {
    const { $ref, ...siblings } = node;
    const reference = String($ref);
    const broken = (why: string) => new TypeError(`${name}: $ref ${reference} ${why}`);
    if (!reference.startsWith("#/")) throw broken("is outside the document; bundle it into one file");
    if (seen.has(reference)) throw broken("leads back to itself");
    seen.add(reference);
    let target: unknown = root;
    for (const token of decoded(reference.slice(2)).split("/")) {
      target = (target as Fields | undefined)?.[token.replaceAll("~1", "/").replaceAll("~0", "~")];
    }
    if (target === undefined) throw broken("points to nothing");
    node = { ...fields(target, name), ...siblings };
  }
  return node;
}

function serverPaths(entry: unknown): string[] {
  const server = fields(entry, "servers");
  let urls = [typeof server.url === "string" ? server.url.trim() : ""];
  for (const [variable, given] of Object.entries(fields(server.variables ?? {}, "servers"))) {
    const spec = fields(given, "servers");
    const values = [spec.default, ...list(spec.enum)].map(String);
    urls = [...new Set(urls.flatMap((url) => values.map((value) => url.split(`{${variable}}`).join(value))))];
    if (urls.length > MOST_URLS)
      throw new TypeError(`the server variable ${variable} has too many values; pass a prefix`);
  }
  // Not `new URL`, which refuses a relative URL and a host that is still a template.
  return urls.map((url) => url.replace(/^([^/]*:)?\/\/[^/]*|^\.|[?#].*/g, "").replace(/^\/|\/$/g, ""));
}

function fields(node: unknown, name: string): Fields {
  if (typeof node !== "object" || !node || Array.isArray(node)) {
    throw new TypeError(`${name}: expected an object in the OpenAPI document`);
  }
  return node as Fields;
}

function list(node: unknown): unknown[] {
  return Array.isArray(node) ? node : [];
}
