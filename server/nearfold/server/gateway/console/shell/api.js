// The public JSON API. Every request that the console makes is made here.

import { askForKey, currentKey } from "./key.js";

export class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

let patience = new AbortController();

/** Fails every call that is under way. */
export function stopWaiting() {
  patience.abort();
  patience = new AbortController();
}

/** `call("Item/Count", {collection}, signal)` returns the reply, or throws an `ApiError`. */
export async function call(name, request, signal) {
  for (;;) {
    const key = currentKey();
    const [response, reply] = await post(name, request, key, signal);
    if (response.ok) return reply;
    // A refusal for want of a client certificate is one that no key mends.
    if (response.status !== 401 || !reply.message.includes("API key")) {
      throw new ApiError(reply.code, reply.message);
    }
    if (key === currentKey()) await askForKey();
  }
}

/** 128 random bits. `crypto.randomUUID` is missing from pages that come over plain HTTP. */
export const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

async function post(name, request, key, signal) {
  try {
    const response = await fetch(`nearfold.v1.${name.replace("/", "Service/")}`, {
      method: "POST",
      headers: {
        "Content-Type": "application/json",
        ...(key && { Authorization: `Bearer ${key}` }),
      },
      body: JSON.stringify(request),
      signal: AbortSignal.any([signal, patience.signal]),
    });
    return [response, await response.json()];
  } catch {
    signal.throwIfAborted();
    throw new ApiError("UNAVAILABLE", "the server did not answer; check that it is running");
  }
}
