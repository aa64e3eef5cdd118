// Requests to the server, with the token. Each failure is a RequestError.

export const UNREACHABLE = 0;
export const UNAUTHORISED = 401;
const PATIENCE_MS = 20_000;

export class RequestError extends Error {
  /** `field` is the name of the form's field that is at fault, if the server knows it. */
  constructor(status, body) {
    const fallback = status ? `The server answered ${status}.` : "The server cannot be reached.";
    super(typeof body?.detail === "string" ? body.detail : fallback);
    this.status = status;
    this.field = body?.field;
  }
}

export const credentials = { token: sessionStorage.getItem("token") ?? "" };

function authorisation() {
  if (!/^[ -~]+$/.test(credentials.token)) throw new RequestError(UNAUTHORISED);
  return `Bearer ${credentials.token}`;
}

async function call(path, read, options = {}) {
  const headers = { Authorization: authorisation() };
  let response;
  try {
    response = await fetch(`v1/${path}`, { ...options, headers, cache: "no-store" });
    if (response.ok) return await read(response);
  } catch {
    throw new RequestError(UNREACHABLE);
  }
  throw new RequestError(response.status, await response.json().catch(() => null));
}

const asJson = (response) => response.json();

export const sweepPath = (id, rest = "") => `sweeps/${encodeURIComponent(id)}${rest}`;
export const get = (path) => call(path, asJson, { signal: AbortSignal.timeout(PATIENCE_MS) });
export const send = (method, path) => call(path, asJson, { method });

/** Save what the server gives as a file of this name. */
export async function download(path, name) {
  const href = URL.createObjectURL(await call(path, (response) => response.blob()));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Post a form, and tell what share of it has gone. `fetch` cannot report that. */
export function upload(path, form, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `v1/${path}`);
    request.setRequestHeader("Authorization", authorisation());
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    request.onload = () => {
      if (request.status < 300) resolve(request.response);
      else reject(new RequestError(request.status, request.response));
    };
    request.onerror = request.onabort = () => reject(new RequestError(UNREACHABLE));
    signal?.addEventListener("abort", () => request.abort());
    request.send(form);
  });
}
