// The keyboard. A key that is held, a capital, or a letter within a word answers nothing.

import { $ } from "./text.js";

const TYPING = 1000; // milliseconds after any other letter, in which A and R count as text

let typedAt = -Infinity;

/** `actions` has `move(step)` and `answer(approved)`. */
export function setUp(actions) {
  $("use-keys").checked = localStorage.getItem("keys") !== "off";
  $("use-keys").addEventListener("change", ({ target }) =>
    localStorage.setItem("keys", target.checked ? "on" : "off"),
  );
  document.addEventListener("keydown", (event) => {
    if ($("app").hidden || event.isComposing) return;
    const action =
      event.target === $("comment") ? inComment(event, actions) : elsewhere(event, actions);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat) action();
  });
}

function inComment(event, { answer }) {
  if (event.key === "Escape") return () => $("call-body").focus();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return () => answer(false);
}

function elsewhere(event, { move, answer }) {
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
    a: () => answer(true),
    r: () => answer(false),
  };
  const action = isTyping ? undefined : shortcuts[key];
  if (!action && (key !== " " || isTyping)) typedAt = event.timeStamp; // a space alone scrolls
  return action;
}
