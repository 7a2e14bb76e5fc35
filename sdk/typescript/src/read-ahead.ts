// Reads a keyed response's body before handing it over, so that one that breaks off can still be retried.

/** A larger body is never stored, so a retry could not bring it back. */
export const MAX_BODY = 262_144;

// Some releases of Node 20 and 22 cancel a response's body when a clone of it is collected (nodejs/undici#4414).
const clones = new WeakMap<Response, Response>();

/** Reads a clone, which leaves the bytes queued in the response itself, and its `url` and `type` as they were. */
export async function readAhead(response: Response): Promise<void> {
  if (!isWorthReading(response)) return;
  const clone = response.clone();
  clones.set(response, clone);
  const reader = clone.body?.getReader();
  if (!reader) return;
  for (let size = 0; size <= MAX_BODY;) {
    const { done, value } = await reader.read();
    if (done) return;
    size += value.length;
  }
  discard(reader);
}

/** Not awaited: cancelling one branch of a cloned body settles only when the other ends. */
export function discard(body: { cancel(): Promise<void> } | null): void {
  body?.cancel().catch(() => undefined);
}

/** Event streams, downloads and other bodies of no stated length must reach the caller as they arrive. */
function isWorthReading({ headers }: Response): boolean {
  const length = headers.get("content-length");
  return length ? Number(length) <= MAX_BODY : /^[^;]*[/+]json\s*(;|$)/i.test(headers.get("content-type") ?? "");
}
