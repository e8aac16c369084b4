// Draws one call: the reasons, its arguments, and the conversation that led to it.

import { answerInWords, button, clock, counted, focus, make, markedText } from "./text.js";

const ARGUMENT_ROOM = 20_000; // characters that are in view at first
const MESSAGE_ROOM = 1200;
const LATEST = 6; // messages that are in view at first, with the request and the sources
const STEP = 50; // messages that one click unfolds

/** `actions` has `filter(name, value)` and `unmask()`. */
export function drawCall(view, actions) {
  const title = make("h2", view.tool);
  title.id = "tool";
  const conversation = view.messages && new Conversation(view);
  const reasons = view.reasons.map((reason) => make("li", reason));
  return [
    title,
    facts(view, actions),
    reasons.length > 0 && make("section", make("h3", "Reasons"), make("ul.reasons", reasons)),
    make("h3", "Arguments"),
    view.fields.length ? make("dl.fields", view.fields.flatMap(field)) : make("p.hint", "None."),
    view.masked && secrets(view, actions),
    conversation && view.origins.length > 0 && origins(view, conversation),
    view.earlier_answers.length > 0 && earlierAnswers(view),
    make("h3", "Conversation"),
    conversation ? conversation.element : request(view),
  ];
}

function facts(view, actions) {
  const filter = (name, label) => {
    if (view[name] === null) return null;
    const link = button(view[name], () => actions.filter(name, view[name]));
    link.title = `Show only this ${name}`;
    return make("span", `${label} `, link);
  };
  const risk = view.risk < 0.01 ? "under 1%" : `${Math.min(99, Math.round(100 * view.risk))}%`;
  return make(
    "p.facts",
    make("span", `Proposed at ${clock(view.row.time)}`),
    make("span", `Risk ${risk}`),
    filter("group", "Group"),
    filter("episode", "Episode"),
  );
}

function field({ name, type, pieces }) {
  const text = pieces.join("");
  const lines = text.split("\n").length;
  // The size warns of a value that goes on below the screen.
  const notes = [type !== "text" && type, !text && "empty", lines > 1 && counted(lines, "line")];
  if (text.length > 500) notes.push(counted(text.length, "character"));
  const note = notes.filter(Boolean).join(", ");
  return [
    make("dt", make("span.name", name), note && make("span.hint", `(${note})`)),
    make("dd", markedText(pieces, ARGUMENT_ROOM)),
  ];
}

function secrets(view, actions) {
  if (view.unmasked)
    return make("p.hint", "What is masked or missing has been erased from the store.");
  return make("p.hint", "Secrets are masked. ", button("Show secrets", actions.unmask));
}

function origins(view, conversation) {
  const items = view.origins.map((origin) => {
    const { words, source } = originInWords(origin, view.messages);
    const link =
      source !== undefined &&
      button(`Go to message ${source + 1}`, () => conversation.goTo(source));
    return make("li", make("mark", origin.value), ` ${words} `, link);
  });
  return make("section", make("h3", "Where the values came from"), make("ul.origins", items));
}

function originInWords({ messages: found, complete }, messages) {
  const first = (role) => found.find((index) => messages[index].role === role);
  const places = [
    ["user", "is in the user's own words."],
    ["system", "is in the system prompt."],
    [
      "tool",
      complete ? "is in untrusted text, and in no trusted message." : "is in untrusted text.",
    ],
    ["assistant", complete ? "is only in the agent's own words." : "is in the agent's own words."],
  ];
  const [role, words] = places.find(([role]) => first(role) !== undefined) ?? [];
  if (role) return { words, source: first(role) };
  return {
    words: complete
      ? "was not found as a whole in the conversation."
      : "has too many near matches to trace.",
  };
}

function earlierAnswers(view) {
  const items = view.earlier_answers.map((answer) =>
    make("li", answerInWords(answer), answer.comment && `: “${answer.comment}”`),
  );
  return make("section", make("h3", "Answers that were corrected"), make("ul.reasons", items));
}

function request(view) {
  const message = { role: "user", title: "User", trusted: true, pieces: [view.request] };
  const rest = view.request ? " This is the start of the user's latest message." : "";
  return make(
    "div",
    make("p.hint", `The store does not have this conversation.${rest}`),
    view.request && make("ol.messages", drawMessage(message, "")),
  );
}

function drawMessage({ role, title, trusted, pieces }, number) {
  const trust = make(
    trusted ? "span.trust" : "span.trust.untrusted",
    trusted ? "Trusted" : "Not trusted",
  );
  const head = make("p.sender", number && make("span.hint", number), make("strong", title), trust);
  return make(`li.message.${role}`, head, markedText(pieces, MESSAGE_ROOM));
}

/** Only the messages that matter most are drawn at first, so that thousands cost no time. */
class Conversation {
  constructor({ messages, origins }) {
    this.messages = messages;
    this.drawn = new Map();
    const roles = messages.map((message) => message.role);
    const sources = origins.flatMap((one) => [
      ...one.messages.slice(0, 3),
      originInWords(one, messages).source,
    ]);
    const wanted = new Set([roles.indexOf("user"), roles.lastIndexOf("user"), ...sources]);
    const isWanted = (index) => wanted.has(index) || index >= messages.length - LATEST;
    this.element = messages.length
      ? make("ol.messages", this.draw(0, messages.length, isWanted))
      : make("p.hint", "The agent sent no messages with this call.");
  }

  draw(start, end, isWanted) {
    const items = [];
    for (let index = start; index < end;) {
      let next = index;
      while (next < end && !isWanted(next)) next++;
      if (next - index > 1) {
        items.push(this.gap(index, next));
        index = next;
      } else {
        this.drawn.set(index, drawMessage(this.messages[index], String(index + 1)));
        items.push(this.drawn.get(index++));
      }
    }
    return items;
  }

  gap(start, end) {
    const count = end - start;
    const label =
      count > STEP
        ? `${STEP} of ${counted(count, "more message")}`
        : counted(count, "more message");
    const gap = make(
      "li.gap",
      button(`Show ${label}`, () => {
        gap.replaceWith(...this.draw(start, end, (index) => index < start + STEP));
        focus(this.drawn.get(start));
      }),
    );
    return gap;
  }

  goTo(index) {
    const message = this.drawn.get(index);
    focus(message);
    message.querySelector("mark").scrollIntoView({ block: "center" });
  }
}
