// The queue, or the latest answers. A refresh never moves a row. New calls go at the end, settled
// ones stay until `tidy`, and new answers, which belong at the top, wait for the reviewer's click.

import { get } from "./api.js";
import { $, answerInWords, figure, fill, make, say, span } from "./text.js";

const PAGE = 50;
const MOST_ROWS = 1000;
const MOST_NAMED = 100; // ids in one request

const shown = new Map(); // id: {row, element}, in the order on the page
let source = "queue";
let limit = PAGE;
let total = 0;
let newest = 0; // the time of the latest answer when the list was first filled
let openId = null;
let latest = 0; // numbers the refreshes, so that a slow reply cannot undo a later one
let onChoose;

export function setUp(choose) {
  onChoose = choose;
}

export const isQueue = () => source === "queue";
export const isFiltered = () => Object.values(filters()).some(Boolean);
export const waiting = () => total;

export function reset(newSource = source) {
  [source, limit] = [newSource, PAGE];
  latest++;
  shown.clear();
  fill($("rows"));
  $("list-empty").hidden = $("more").hidden = true;
}

export function grow() {
  limit = Math.min(MOST_ROWS, 2 * limit);
}

export async function refresh() {
  const number = ++latest;
  const query = { ...filters(), limit };
  const queue = await get("page/data/queue", isQueue() ? query : { ...query, limit: 1 });
  const { rows } = isQueue() ? queue : await get("page/data/answers", query);
  const listed = new Set(rows.map((row) => row.id));
  const missing = unsettled()
    .filter((id) => !listed.has(id))
    .slice(0, MOST_NAMED);
  const fates = isQueue() ? await rowsOf(missing) : [];
  if (number !== latest) return;
  total = queue.total;
  if (!shown.size) newest = rows[0]?.answer?.answered_at ?? 0;
  const fitsAtEnd = (row) => isQueue() || row.answer.answered_at <= newest;
  for (const row of rows) if (!shown.has(row.id) && fitsAtEnd(row)) add(row);
  const newer = rows.filter((row) => !shown.has(row.id)).length;
  for (const row of [...rows, ...fates]) update(row);
  for (const id of isQueue() ? missing : []) {
    if (!fates.some((row) => row.id === id))
      update({ ...shown.get(id)?.row, owed: false, lost: true });
  }
  describe(isQueue() ? rows.length < total : rows.length === limit, newer);
}

export async function rowsOf(ids) {
  return ids.length
    ? (
        await get(
          "page/data/rows",
          ids.map((id) => ["id", id]),
        )
      ).rows
    : [];
}

export function tidy() {
  for (const [id, { row, element }] of shown) {
    if (isSettled(row)) {
      element.parentElement.remove();
      shown.delete(id);
    }
  }
}

export function remove(id) {
  latest++;
  shown.get(id)?.element.parentElement.remove();
  shown.delete(id);
}

/** The nearest call that is not settled, after this one or, with a step of -1, before it. */
export function neighbour(id, step) {
  const ids = step > 0 ? [...shown.keys()] : [...shown.keys()].reverse();
  return ids.slice(ids.indexOf(id) + 1).find((one) => !isSettled(shown.get(one).row));
}

export function highlight(id) {
  shown.get(openId)?.element.removeAttribute("aria-current");
  openId = id;
  shown.get(id)?.element.setAttribute("aria-current", "true");
  shown.get(id)?.element.scrollIntoView({ block: "nearest" });
  offerOneTabStop();
}

function filters() {
  return Object.fromEntries(new FormData($("filters")));
}

function isSettled(row) {
  return isQueue() && !row.owed;
}

function unsettled() {
  return [...shown.keys()].filter((id) => !isSettled(shown.get(id).row));
}

function add(row) {
  const parts = [make("span.tool", row.tool), make("span.age")];
  const element = make("button.row", parts, make("span.preview", row.preview), make("span.status"));
  element.addEventListener("click", () => onChoose(row.id));
  element.dataset.id = row.id;
  if (row.id === openId) element.setAttribute("aria-current", "true");
  shown.set(row.id, { row, element });
  $("rows").append(make("li", element));
}

function update(row) {
  const entry = shown.get(row.id);
  if (!entry) return;
  entry.row = row;
  entry.element.classList.toggle("settled", isSettled(row));
  say(entry.element.querySelector(".age"), isQueue() ? span(Date.now() / 1000 - row.time) : "");
  say(entry.element.querySelector(".status"), status(row));
}

function status(row) {
  if (row.lost) return "No longer in the store";
  if (row.answer) return answerInWords(row.answer) + (row.claimed ? " · started" : "");
  if (row.loss !== null) return row.loss ? "Labelled wrong" : "Labelled right";
  if (row.status === "allowed") return "Allowed · needs a label";
  if (row.status === "withdrawn") return row.owed ? "Withdrawn · needs a label" : "Withdrawn";
  return `Waiting · ${row.cause}`;
}

/** Tab passes the list in one step, and the arrow keys move within it. */
function offerOneTabStop() {
  const stop = shown.has(openId) ? openId : shown.keys().next().value;
  for (const [id, { element }] of shown) element.tabIndex = id === stop ? 0 : -1;
}

function describe(hasMore, newer) {
  const open = unsettled().length;
  const settled = shown.size - open;
  const order = hasMore ? `The first ${figure(open)} of ${figure(total)}` : "Oldest first";
  say($("total"), figure(total));
  say($("list-summary"), !shown.size ? "" : isQueue() ? order : "Latest first");
  say($("tidy"), newer ? `Show ${figure(newer)} new` : `Clear ${figure(settled)} settled`);
  const empty = isQueue() ? "The queue is empty." : "Nothing has been answered yet.";
  say($("list-empty"), isFiltered() ? "Nothing fits these filters. Names must be exact." : empty);
  $("tidy").hidden = !settled && !newer;
  $("list-empty").hidden = shown.size > 0;
  $("more").hidden = !hasMore || limit === MOST_ROWS;
  offerOneTabStop();
}
