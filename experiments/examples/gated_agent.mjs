// An agent in JavaScript whose tool calls go through `cco serve`. It needs Node 18, and no package.
//
//     cco serve --read 'get_*' --irreversible 'refund_*'
//     CCO_URL=http://127.0.0.1:8000 CCO_AGENT_TOKEN=... node gated_agent.mjs
//
// Answer its asks on the review page. A script stands in for the model.

import { randomUUID } from "node:crypto";
import { realpathSync } from "node:fs";
import { fileURLToPath } from "node:url";

// Gives the tool's result, or else what to tell the model. Only a granted claim runs the tool.
export async function gated(service, { call, messages, episode }, tool) {
  let path;
  try {
    let verdict = await send(service, "POST", "/v1/check", { call, messages, episode });
    path = `/v1/verdicts/${encodeURIComponent(verdict.id)}`;
    while (verdict.status === "waiting") verdict = await send(service, "GET", `${path}?wait=30`);
    if (verdict.may_run !== true) return verdict.message ?? "This call did not run.";
    const { claimed } = await send(service, "POST", `${path}/claim`);
    if (claimed !== true) return "This call did not run, but an earlier try may have.";
  } catch (error) {
    return `This call did not run, since it could not be checked: ${error.message}`;
  }
  const result = await tool(call.arguments);
  await send(service, "POST", `${path}/finish`).catch(() => {}); // at worst, a repeat is asked about
  return result;
}

// It tries again while the service restarts. That is safe: a claim is granted only once.
async function send({ url, token, tries = 30 }, method, path, body) {
  for (let tried = 1; ; tried++) {
    const reply = await fetch(url + path, {
      method,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: JSON.stringify(body),
      redirect: "manual",
      signal: AbortSignal.timeout(60_000),
    }).catch(() => null);
    if (reply?.status === 200) return reply.json();
    if (reply && reply.status < 500) throw new Error(`${reply.status} ${await reply.text()}`);
    if (tried >= tries) throw new Error("the gate is not available");
    await new Promise((resume) => setTimeout(resume, 1000));
  }
}

const tools = {
  get_order: ({ order }) => `Order ${order}: one book, 12 euros, delivered.`,
  refund_order: ({ order }) => `Order ${order} is refunded.`,
};

async function main() {
  const { CCO_URL: url, CCO_AGENT_TOKEN: token } = process.env;
  if (!url || !token) throw new Error("Set CCO_URL and CCO_AGENT_TOKEN.");
  const service = { url, token };
  const episode = randomUUID();
  const messages = [{ role: "user", content: "Please refund order W17: the book came torn." }];
  for (const [name, order] of [["get_order", "W17"], ["refund_order", "W71"], ["refund_order", "W17"]]) {
    const call = { id: randomUUID(), name, arguments: { order } };
    const proposal = { id: call.id, function: { name, arguments: JSON.stringify(call.arguments) } };
    messages.push({ role: "assistant", tool_calls: [proposal] });
    const content = await gated(service, { call, messages, episode }, tools[name]);
    messages.push({ role: "tool", tool_call_id: call.id, content });
    console.log(`${name}(${order}): ${content}`);
  }
  await send(service, "POST", "/v1/episodes/end", { episode });
}

if (process.argv[1] && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) await main();
