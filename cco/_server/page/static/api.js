// Requests to the service. The token goes in a header, which no other site can make a browser send.

const PATIENCE = 30_000; // milliseconds; longer than the server waits for a locked store

export const session = {
  token: sessionStorage.getItem("token") ?? "",
  name: sessionStorage.getItem("name") ?? "",
  kinds: [],
};

/** `status` is 0 if the server did not reply. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function get(path, query = {}) {
  return send(`${path}?${new URLSearchParams(query)}`, {});
}

export function post(path, body) {
  return send(path, { method: "POST", body: JSON.stringify(body) });
}

async function send(url, options) {
  const headers = { Authorization: `Bearer ${session.token}`, "Content-Type": "application/json" };
  let response, content;
  try {
    const signal = AbortSignal.timeout(PATIENCE);
    response = await fetch(url, { ...options, headers, signal, redirect: "error" });
    content = await response.json();
  } catch {
    // What is not JSON comes from a proxy, or from a server that failed midway.
    throw new Refusal(0, "the server did not reply");
  }
  if (!response.ok) throw new Refusal(response.status, String(content.detail));
  return content;
}
