// The keyboard. A letter only chooses an answer and Enter gives it, so that words which were meant
// for the comment answer nothing.

import { $ } from "./text.js";

const TYPING = 1000; // milliseconds after any other letter, in which A and R count as text

let typedAt = -Infinity;

/** `actions` has `move(step)`, `answer(approved)`, `choose(approved)` and `chosen()`. */
export function setUp(actions) {
  $("use-keys").checked = localStorage.getItem("keys") !== "off";
  $("use-keys").addEventListener("change", ({ target }) =>
    localStorage.setItem("keys", target.checked ? "on" : "off"),
  );
  document.addEventListener("keydown", (event) => {
    if ($("app").hidden || event.isComposing) return;
    const chosen = actions.chosen();
    if (!event.repeat) actions.choose(null);
    let action;
    if (event.target === $("comment")) action = inComment(event, actions);
    else if (event.key === "Enter" && chosen !== null) action = () => actions.answer(chosen);
    else action = elsewhere(event, actions);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action();
  });
  for (const type of ["pointerdown", "focusout"])
    document.addEventListener(type, () => actions.choose(null));
}

function inComment(event, { answer }) {
  if (event.key === "Escape") return () => $("call-body").focus();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return () => answer(false);
}

function elsewhere(event, { move, choose }) {
  const { key, target } = event;
  if (
    target.matches("input[type=search], select") ||
    event.ctrlKey ||
    event.metaKey ||
    event.altKey
  )
    return;
  if (key === "Enter" && event.repeat) return () => {}; // or it would click a button again and again
  if (target.matches(".row") && (key === "ArrowDown" || key === "ArrowUp")) {
    const item =
      target.parentElement[key === "ArrowDown" ? "nextElementSibling" : "previousElementSibling"];
    item?.firstChild.focus();
    return () => {};
  }
  if (key.length !== 1 || !$("use-keys").checked) return;
  const isTyping = event.timeStamp - typedAt < TYPING;
  const shortcuts = {
    j: () => move(1),
    k: () => move(-1),
    c: () => $("comment").focus(),
    a: () => choose(true),
    r: () => choose(false),
  };
  const action = isTyping ? undefined : shortcuts[key];
  if (!action && (key !== " " || isTyping)) typedAt = event.timeStamp; // a space alone scrolls
  return action;
}
