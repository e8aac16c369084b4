// The bar under the open call. It answers that call and no other, and keeps each call's draft.

import { post, session } from "./api.js";
import { $, answerInWords, clock, fill, say } from "./text.js";

// Milliseconds for which a call that has just appeared takes no answer, so that the second half of
// a double click cannot land on it.
const SETTLING = 600;

let row = null;
let route = null; // what the buttons do. Only the reviewer's own act makes them correct an answer.
let choice = null; // true or false, between the letter of an answer and Enter
let isReady = false;
let isSending = false;
let wasOpenToAnswer = false;
let timer;
let onAnswered;

export function setUp(answered) {
  onAnswered = answered;
  $("approve").addEventListener("click", () => send(true));
  $("reject").addEventListener("click", () => send(false));
  $("change").addEventListener("click", beginCorrection);
  $("comment").addEventListener("input", keepDraft);
  $("kind").addEventListener("change", keepDraft);
}

export function open(newRow) {
  row = newRow;
  $("answer").hidden = !row;
  if (!row) return;
  route = row.takes === "correct" ? null : row.takes;
  wasOpenToAnswer = route !== null;
  const kinds = [...new Set([...session.kinds, "other"])].map((kind) => new Option(kind, kind));
  fill($("kind"), new Option("Every kind", ""), kinds);
  const draft = JSON.parse(sessionStorage.getItem(`draft ${row.id}`)) ?? row.answer;
  $("comment").value = draft?.comment ?? "";
  $("kind").value = draft?.kind ?? "";
  say($("answer-error"), "");
  settle();
}

/** What the server now says of a call. */
export function update(newRow) {
  if (newRow.id !== row?.id || isSending) return;
  const isAnotherAnswer = newRow.answer?.answered_at !== row.answer?.answered_at;
  if (newRow.takes !== route || isAnotherAnswer) route = choice = null;
  if (isAnotherAnswer) say($("answer-error"), "");
  row = newRow;
  draw();
}

export const chosen = () => choice;

export function choose(approved) {
  choice = route && isReady && !isSending ? approved : null;
  draw();
}

export function settle() {
  choice = null;
  isReady = false;
  clearTimeout(timer);
  timer = setTimeout(() => {
    isReady = true;
    draw();
  }, SETTLING);
  draw();
}

export async function send(approved) {
  if (!row || !route || !isReady || isSending) return;
  const [sent, sentBy] = [row, route];
  const kind = (!approved && $("kind").value) || null;
  const answer = {
    approved,
    kind,
    comment: $("comment").value.trim() || null,
    reviewer: session.name,
  };
  const label = { loss: kind ? { [kind]: 1 } : Number(!approved), reviewer: session.name };
  isSending = true;
  say($("answer-error"), "");
  draw();
  let verdict = null;
  let failure = "";
  try {
    verdict = await post(`v1/verdicts/${sent.id}/${route}`, route === "observe" ? label : answer);
    sessionStorage.removeItem(`draft ${sent.id}`);
  } catch (error) {
    failure = failureInWords(error);
  }
  isSending = false;
  if (row?.id === sent.id) {
    if (verdict) route = null;
    if (verdict) wasOpenToAnswer = false;
    say($("answer-error"), failure);
  }
  draw();
  onAnswered(
    sent,
    verdict !== null,
    verdict ? outcome(sent, sentBy, verdict) : `${sent.tool}: ${failure}`,
  );
}

function failureInWords({ status, message }) {
  if (status === 0)
    return "The server did not reply, so your answer may not have been recorded. Try again.";
  return `Your answer was not recorded: ${message}.`;
}

function outcome({ tool }, sentBy, verdict) {
  if (sentBy === "observe") return `You labelled ${tool} ${verdict.loss ? "wrong" : "right"}.`;
  if (verdict.approved && verdict.withdrawn)
    return `You labelled ${tool} right. It is too late for it to run.`;
  return `You ${verdict.approved ? "approved" : "rejected"} ${tool}.`;
}

function beginCorrection() {
  route = "correct";
  wasOpenToAnswer = false;
  say($("answer-error"), "");
  settle();
  $("comment").focus();
}

function keepDraft() {
  const draft = { comment: $("comment").value, kind: $("kind").value };
  sessionStorage.setItem(`draft ${row.id}`, JSON.stringify(draft));
}

function draw() {
  if (!row) return;
  const isLabel = row.status === "allowed" || row.status === "withdrawn";
  say($("approve"), isLabel ? "It was right" : "Approve");
  say($("reject"), isLabel ? "It was wrong" : "Reject");
  // Unlike `disabled`, this lets a button keep the focus.
  for (const id of ["approve", "reject"])
    $(id).setAttribute("aria-disabled", !route || !isReady || isSending);
  $("approve").classList.toggle("chosen", choice === true);
  $("reject").classList.toggle("chosen", choice === false);
  $("comment").readOnly = isSending;
  $("comment-field").hidden = row.status === "allowed";
  $("kind-field").hidden = !session.kinds.length;
  $("change").hidden = row.takes !== "correct" || route === "correct";
  $("answer-state").classList.toggle("overtaken", wasOpenToAnswer && !route);
  say($("state"), state());
}

function state() {
  if (route && choice !== null)
    return `Press Enter to answer “${$(choice ? "approve" : "reject").textContent}”.`;
  if (row.answer) {
    const isOthers = wasOpenToAnswer && row.answer.reviewer !== session.name;
    const given = `${isOthers ? "Another reviewer was first. " : ""}${answerInWords(row.answer)}.`;
    if (route === "correct") return `${given} Your new answer will replace that.`;
    if (row.takes !== "correct") return `${given} The call has started, so the answer stands.`;
    return row.status === "withdrawn" ? `${given} The call can no longer run.` : given;
  }
  if (row.loss !== null) {
    return `${wasOpenToAnswer ? "Someone else was first. " : ""}It is labelled ${row.loss ? "wrong" : "right"}.`;
  }
  if (row.status === "denied") return "The gate denied this call without asking.";
  if (row.status === "allowed")
    return "This call was allowed without asking. Its label cannot be changed later.";
  if (row.status === "withdrawn")
    return "This ask timed out or was withdrawn. Its call cannot run.";
  return row.deadline ? `This ask times out at ${clock(row.deadline)}.` : "";
}
