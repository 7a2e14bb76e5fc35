// Which writes get a key, and in which header.

export const KEY_HEADER = "Idempotency-Key";
export const KEY_HEADERS = [KEY_HEADER, "X-Idempotency-Key"];
export const WRITES = ["POST", "PUT", "PATCH", "DELETE"];
const PARAMETER = /\{[^{}]*\}/;

/** A write, such as `{ method: "POST", path: "/accounts/{id}/archive" }`. */
export interface Route {
  method: string;
  path: string;
  /** Where the key goes. null: the route takes no key, though a template elsewhere may match its path. */
  header?: string | null;
}

/** The header that carries a request's key, or null if its route isn't declared idempotent. */
export type RouteTable = (method: string, path: string) => string | null;

export function routeTable(routes: Iterable<Route | string> | undefined): RouteTable {
  if (routes === undefined) return (method) => (WRITES.includes(method) ? KEY_HEADER : null);
  if (typeof routes === "string") throw new TypeError(`routes must be a list, such as ["${routes}"]`);
  const compiled = Array.from(routes, compile).sort((a, b) => a.vagueness.localeCompare(b.vagueness));
  return (method, path) => {
    const given = segments(path);
    const fits = (patterns: RegExp[]) =>
      patterns.length === given.length && given.every((segment, i) => patterns[i]?.test(segment));
    return compiled.find((route) => route.method === method && fits(route.patterns))?.header ?? null;
  };
}

function compile(route: Route | string) {
  const [verb = "", path = "", extra] =
    typeof route === "string" ? route.trim().split(/\s+/) : [route.method, route.path];
  const method = verb.toUpperCase();
  if (extra || !WRITES.includes(method) || !path.startsWith("/")) {
    const shown = JSON.stringify(route);
    throw new TypeError(`the route ${shown} must be POST, PUT, PATCH or DELETE, then a path: "POST /payments/{id}"`);
  }
  const literals = segments(path).map((segment) => segment.split(PARAMETER));
  return {
    method,
    header: typeof route === "string" || route.header === undefined ? KEY_HEADER : route.header,
    patterns: literals.map((parts) => new RegExp(`^${parts.map(escaped).join(".+")}$`, "s")),
    // From the left, a literal segment beats `{id}.json`, which beats `{id}`.
    vagueness: literals.map((parts) => (parts.length === 1 ? 0 : parts.join("") ? 1 : 2)).join(""),
  };
}

function escaped(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

function segments(path: string): string[] {
  return path.split("/").filter(Boolean).map(decoded);
}

/** A stray `%` stays as it is. */
export function decoded(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
