// Signing in, and what is open. Only the reviewer's own act opens a call: a refresh never does.

import * as answer from "./answer.js";
import { get, Refusal, session } from "./api.js";
import * as budget from "./budget.js";
import { drawCall } from "./call.js";
import * as keys from "./keys.js";
import * as list from "./list.js";
import { $, fill, focus, say } from "./text.js";

const REFRESH = 2000; // milliseconds
const REFRESH_UNSEEN = 15_000;
const LATE = 5000; // a refresh that takes longer is reported, though it may yet succeed
const FILTER_PAUSE = 250;

const wide = matchMedia("(min-width: 62rem)"); // as in page.css
let openId = null;
let opening = 0; // numbers the requests, so that a slow reply cannot replace a later one
let refreshing = 0;
let refreshTimer, filterTimer;

async function signIn(event) {
  event.preventDefault();
  session.token = $("token").value.trim();
  session.name = $("name").value.trim();
  try {
    if (!/^[!-~]+$/.test(session.token)) throw new Refusal(401);
    await identify();
  } catch (error) {
    const known = { 401: "That token is wrong.", 403: "That is not a reviewer's token." };
    return say($("sign-in-error"), known[error.status] ?? `Could not sign in: ${error.message}.`);
  }
  if (!session.name) {
    $("name").focus();
    return say($("sign-in-error"), "This token is shared, so give your name too.");
  }
  sessionStorage.setItem("token", session.token);
  sessionStorage.setItem("name", session.name);
  $("token").value = "";
  await enter();
}

async function identify() {
  const { reviewer, kinds } = await get("v1/me");
  Object.assign(session, { name: reviewer ?? session.name, kinds });
  say($("reviewer"), session.name);
}

async function enter() {
  $("entrance").hidden = true;
  $("app").hidden = false;
  const linked = location.hash.slice(1);
  await showList("queue");
  const first = linked || (wide.matches && list.neighbour(null, 1));
  if (first && !opening && !$("app").hidden) await openCall(first);
}

/** Drafts stay, for when the token has only been replaced. */
function showEntrance(why) {
  sessionStorage.removeItem("token");
  closeCall();
  opening = 0;
  list.reset();
  $("app").hidden = true;
  $("entrance").hidden = false;
  $("name").value = session.name;
  say($("sign-in-error"), why);
  $("token").focus();
}

function signOut() {
  sessionStorage.clear();
  location.replace(location.pathname);
}

async function refresh() {
  clearTimeout(refreshTimer);
  if ($("app").hidden) return;
  const number = ++refreshing;
  const late = setTimeout(() => number === refreshing && budget.showHealth(new Refusal(0)), LATE);
  let failure = null;
  try {
    await Promise.all([identify(), list.refresh(), budget.refresh(), refreshOpenCall(number)]);
  } catch (error) {
    failure = error;
  }
  clearTimeout(late);
  if (number !== refreshing) return;
  if (failure?.status === 401 || failure?.status === 403)
    return showEntrance("Your token is no longer valid.");
  if (document.hidden) list.tidy();
  budget.showHealth(failure);
  describeQueue(failure);
  refreshTimer = setTimeout(refresh, document.hidden ? REFRESH_UNSEEN : REFRESH);
}

async function refreshOpenCall(number) {
  const [row] = await list.rowsOf(openId ? [openId] : []);
  if (row && number === refreshing) answer.update(row);
}

function describeQueue(failure) {
  const waiting = list.waiting();
  const isClear = !waiting && list.isQueue() && !list.isFiltered() && !failure;
  document.title = waiting ? `(${waiting}) Review` : "Review";
  say($("no-call-title"), isClear ? "Nothing to review" : "No call is open");
  say(
    $("no-call-hint"),
    isClear ? "New asks appear in the queue as they arrive." : "Choose one from the list.",
  );
}

/** A narrow screen shows one pane at a time: "list", "call" or "budget". */
function showPane(pane) {
  $("app").dataset.pane = pane;
  const isListInView = wide.matches || pane === "list";
  const tab = !isListInView ? pane : list.isQueue() ? "queue" : "answers";
  for (const name of ["queue", "answers", "budget"])
    $(`tab-${name}`).setAttribute("aria-current", name === tab);
}

function showList(source) {
  list.reset(source);
  showPane("list");
  return refresh();
}

async function openCall(id, unmask = false) {
  closeCall();
  const number = opening;
  openId = id;
  list.highlight(id);
  $("no-call").hidden = true;
  let view;
  try {
    view = await get(`page/data/calls/${encodeURIComponent(id)}`, { unmask });
  } catch (error) {
    if (number !== opening) return;
    closeCall();
    showPane("list");
    return say($("notice"), `The call could not be opened: ${error.message}.`);
  }
  if (number !== opening) return;
  fill(
    $("call-body"),
    drawCall({ ...view, unmasked: unmask }, { filter, unmask: () => openCall(id, true) }),
  );
  $("call-body").hidden = false;
  // On a phone, going back then leads to the list.
  const isNewPane = !wide.matches && $("app").dataset.pane !== "call";
  history[isNewPane ? "pushState" : "replaceState"](null, "", `#${id}`);
  showPane("call");
  answer.open(view.row);
  $("call-body").scrollTop = 0;
  focus($("call-body"));
}

function closeCall() {
  opening++;
  openId = null;
  answer.open(null);
  list.highlight(null);
  fill($("call-body")).hidden = true;
  $("no-call").hidden = false;
}

function move(step) {
  const id = list.neighbour(openId, step);
  if (id) openCall(id);
}

function answered({ id }, isRecorded, words) {
  say($("notice"), words);
  const isInView = wide.matches || $("app").dataset.pane === "call";
  if (isRecorded && id === openId && isInView) {
    if (list.isQueue()) goOnFrom(id);
    else openCall(id);
  }
  refresh();
}

function goOnFrom(id) {
  const next = [list.neighbour(id, 1), list.neighbour(id, -1)].find(Boolean);
  list.remove(id);
  list.tidy();
  if (next) return openCall(next);
  closeCall();
  history.replaceState(null, "", location.pathname);
  showPane("list");
}

function filter(name, value) {
  $("filters").elements[name].value = value;
  showList();
}

$("sign-in").addEventListener("submit", signIn);
$("sign-out").addEventListener("click", signOut);
$("tab-queue").addEventListener("click", () => showList("queue"));
$("tab-answers").addEventListener("click", () => showList("answers"));
$("tab-budget").addEventListener("click", () => showPane("budget"));
$("filters").addEventListener("input", () => {
  clearTimeout(filterTimer);
  filterTimer = setTimeout(showList, FILTER_PAUSE);
});
$("tidy").addEventListener("click", () => showList());
$("more").addEventListener("click", () => {
  list.grow();
  refresh();
});
document.addEventListener("visibilitychange", refresh);
addEventListener("popstate", () => {
  const id = location.hash.slice(1);
  if ($("app").hidden) return;
  if (!id) return showPane("list");
  showPane("call");
  openCall(id);
});
list.setUp(openCall);
answer.setUp(answered);
keys.setUp({
  move,
  choose: answer.choose,
  chosen: answer.chosen,
  answer: (approved) => $("answer").offsetParent && answer.send(approved),
});

if (session.token) enter();
else showEntrance("");
