// Puts text on the page. Nothing here, or anywhere else, reads a string as markup.

// What has no shape of its own, or changes the order of its neighbours. Tabs and new lines stay.
const UNSEEN =
  /((?:(?![\t\n])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800])+)/u;
const BLANK = /([\t\n\p{Zs}]{6,})/u;
const MOST_BLANK = { lines: 4, spaces: 120 }; // more could push the rest of a value out of sight
const AROUND_MARK = 200; // characters that stay in view on each side of a suspect value
const STEP = 50_000; // characters that one click unfolds

export const $ = (id) => document.getElementById(id);

/** An element, as in `make("p.hint", "Some text")`. Children that are null or false are left out. */
export function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/** It leaves the same text alone, which keeps a selection and spares a screen reader. */
export function say(element, text) {
  if (element.dataset.said !== text) fill(element, (element.dataset.said = text));
}

export function button(label, onClick) {
  const element = make("button.link", label);
  element.addEventListener("click", onClick);
  return element;
}

function visible(text) {
  const fragment = document.createDocumentFragment();
  text.split(UNSEEN).forEach((part, index) => {
    if (index % 2) fragment.append(make("span.unseen", [...part].map(codePoint).join(" ")));
    else part.split(BLANK).forEach((run, at) => fragment.append(...(at % 2 ? gap(run) : [run])));
  });
  return fragment;
}

function gap(blank) {
  const lines = blank.split("\n").length - 2;
  if (lines > MOST_BLANK.lines)
    return ["\n", make("span.unseen", counted(lines, "blank line")), "\n"];
  if (blank.length > MOST_BLANK.spaces)
    return [make("span.unseen", counted(blank.length, "space")), lines < 0 ? "" : "\n"];
  return [blank];
}

function codePoint(character) {
  return `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}

/** Every second piece is marked. What lies beyond the first `room` characters is folded. */
export function markedText(pieces, room) {
  const block = make("div.text");
  pieces.forEach((piece, index) => {
    const head = Math.max(room, AROUND_MARK);
    room -= piece.length;
    if (index % 2) block.append(make("mark", piece));
    else block.append(folded(piece, head, AROUND_MARK));
  });
  return block;
}

function folded(text, head, tail) {
  if (text.length <= head + tail + AROUND_MARK) return make("span", text);
  const [start, end] = [boundary(text, head), boundary(text, text.length - tail)];
  const unfold = button(`Show ${counted(end - start, "more character")}`, () => {
    const rest = folded(text.slice(start, end), STEP, 0);
    unfold.replaceWith(rest);
    focus(rest);
  });
  unfold.classList.add("fold");
  return make("span", text.slice(0, start), unfold, text.slice(end));
}

/** The nearest place that is not inside a surrogate pair. */
function boundary(text, at) {
  return text.codePointAt(at - 1) > 0xffff ? at + 1 : at;
}

export function focus(element) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

export function figure(number) {
  return number.toLocaleString("en", { maximumFractionDigits: 1 });
}

export function counted(number, noun) {
  return `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function span(seconds) {
  for (const [unit, size] of [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ]) {
    if (seconds >= size) return `${Math.floor(seconds / size)} ${unit}`;
  }
  return `${Math.max(0, Math.floor(seconds))} s`;
}

export function clock(seconds) {
  const time = new Date(1000 * seconds);
  const isToday = time.toDateString() === new Date().toDateString();
  return time.toLocaleString([], { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}

export function answerInWords({ approved, reviewer, answered_at }) {
  const who = reviewer ? ` by ${reviewer}` : "";
  return `${approved ? "Approved" : "Rejected"}${who}${answered_at ? ` at ${clock(answered_at)}` : ""}`;
}
