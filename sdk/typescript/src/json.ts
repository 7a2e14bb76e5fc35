// JSON that loses nothing silently, and what makes two requests to `once` the same.

/** A value as it reads back from JSON: a `Date` becomes a string, and nothing becomes null. */
// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- work may return void
export type AsJson<T> = T extends void ? null : Nested<T>;
type Nested<T> = T extends { toJSON(): infer J } ? J : T extends object ? { [K in keyof T]: Nested<T[K]> } : T;

/** `JSON.stringify` writes every Map as `{}` and NaN as `null`, which would make different values equal. */
export function toJson(value: unknown): string {
  return JSON.stringify(value ?? null, (name, part: unknown) => {
    const kind = Object.prototype.toString.call(part).slice("[object ".length, -1);
    const fits = ["Object", "Array", "String", "Boolean", "Null", "Undefined"].includes(kind) || Number.isFinite(part);
    if (!fits || (kind === "Object" && isOpaque(part as object))) {
      throw new TypeError(`JSON can't hold the ${kind}${name && ` in "${name}"`}`);
    }
    return part;
  });
}

/** An instance of a class that keeps all of its state private. */
function isOpaque(object: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(object);
  return prototype !== null && Object.getPrototypeOf(prototype) !== null && Object.keys(object).length === 0;
}

/**
 * Bytes are equal as bytes. JSON values are equal in any key order, and numbers by value.
 * The Python package computes the same digests.
 */
export async function fingerprint(request: unknown): Promise<string> {
  if (request instanceof ArrayBuffer || ArrayBuffer.isView(request))
    return `bytes:${await sha256(request as BufferSource)}`;
  let text;
  try {
    text = canonical(JSON.parse(toJson(request)));
  } catch (cause) {
    throw new TypeError(`the request must be bytes or a JSON value: ${(cause as Error).message}`, { cause });
  }
  return `json:${await sha256(new TextEncoder().encode(text))}`;
}

function canonical(value: unknown): string {
  if (typeof value === "number") return value.toExponential();
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonical).join()}]`;
  const members = Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1));
  return `{${members.map(([name, member]) => `${canonical(name)}:${canonical(member)}`).join()}}`;
}

async function sha256(bytes: BufferSource): Promise<string> {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
  return Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
