// The certificate, the tracking plot, and the line that says whether all is well.

import { get } from "./api.js";
import { $, counted, figure, fill, make, say, span } from "./text.js";

const MOST_CERTIFICATES = 50;
const PLOT = { left: 38, right: 264, top: 10, bottom: 152 }; // within the viewBox

let health = null;
let drawn = "";

export async function refresh() {
  const paths = ["v1/health", "v1/certificates", "v1/tracking"];
  const [now, { certificates }, { points }] = await Promise.all(paths.map((path) => get(path)));
  health = { ...now, certificate: certificates[0] };
  fill(
    $("problems"),
    health.problems.map((problem) => make("li", problem)),
  );
  drawFigures();
  const content = JSON.stringify([certificates, points]);
  if (content === drawn) return;
  drawn = content;
  drawCertificates(certificates);
  drawPlot(points, certificates[0]);
}

/** `failure` is why the latest refresh failed, if it did. */
export function showHealth(failure) {
  const [tone, title, detail] = headline(failure);
  $("health").className = tone;
  $("budget").classList.toggle("stale", Boolean(failure));
  say($("health-title"), title);
  say($("health-detail"), detail);
}

function headline(failure) {
  if (failure?.status) return ["bad", "The server has a fault.", `It says: ${failure.message}.`];
  if (failure)
    return [
      "bad",
      "The server cannot be reached.",
      "What you see may be out of date. Trying again…",
    ];
  if (!health) return ["", "Connecting…", ""];
  const { broken, stalled, problems, certificate } = health;
  const faults = [broken && "The budget is broken.", stalled && "The gate is stalled."].filter(
    Boolean,
  );
  if (faults.length) return [broken ? "bad" : "warning", faults.join(" "), problems.join(" ")];
  if (!certificate.certified) return ["", "The budget is not yet certified.", ""];
  if (!certificate.guaranteed) return ["", "The budget holds so far, but is not guaranteed.", ""];
  return ["good", "The budget holds.", ""];
}

function drawFigures() {
  const figures = [
    ["Asks waiting", figure(health.waiting)],
    ["Longest wait", health.longest_wait === null ? "–" : span(health.longest_wait)],
    ["Other labels owed", figure(health.unlabelled - health.waiting)],
  ];
  fill(
    $("figures"),
    figures.flatMap(([name, value]) => [make("dt", name), make("dd", value)]),
  );
}

function drawCertificates([first, ...others]) {
  const paragraphs = ({ text }) =>
    text.split("\n").map((line, at) => make(at ? "p.hint" : "p", line));
  const worstFirst = others.sort((a, b) => a.holds - b.holds).slice(0, MOST_CERTIFICATES);
  const rest = others.length - worstFirst.length;
  fill($("certificate"), paragraphs(first));
  fill(
    $("other-certificates"),
    worstFirst.flatMap(paragraphs),
    rest > 0 && make("p.hint", `And ${figure(rest)} more.`),
  );
  say($("others-title"), counted(others.length, "other certificate"));
  $("others").hidden = !others.length;
}

function drawPlot(points, { per, confidence, steps, violations, limit }) {
  const xs = ticks(Math.max(10, steps));
  const ys = ticks(Math.max(1, ...points.flatMap((point) => [point.limit, point.violations])));
  const x = (value) => PLOT.left + ((PLOT.right - PLOT.left) * value) / xs.at(-1);
  const y = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * value) / ys.at(-1);
  const short = (value) => value.toLocaleString("en", { notation: "compact" });
  const series = (name) => [
    shape("polyline", {
      class: name,
      points: points.map((one) => `${x(one.steps)},${y(one[name])}`).join(" "),
    }),
    shape("circle", { class: name, cx: x(points.at(-1).steps), cy: y(points.at(-1)[name]), r: 3 }),
  ];
  fill(
    $("plot"),
    ys.map((value) => shape("line", { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) })),
    ys.map((value) =>
      shape("text", { x: PLOT.left - 7, y: y(value) + 4, "text-anchor": "end" }, short(value)),
    ),
    xs.map((value) =>
      shape("text", { x: x(value), y: PLOT.bottom + 17, "text-anchor": "middle" }, short(value)),
    ),
    shape("text", { x: x(xs.at(-1) / 2), y: PLOT.bottom + 34, "text-anchor": "middle" }, `${per}s`),
    series("limit"),
    series("violations"),
  );
  const name = confidence < 1 ? "Estimated violations" : "Violations";
  say($("violations-key"), name);
  const summary = `${figure(violations)} after ${counted(steps, per)}, against a limit of ${figure(limit)}`;
  $("plot").setAttribute("aria-label", `${name}: ${summary}`);
}

/** Round numbers from 0 to `most` or just beyond it, in at most five steps. */
function ticks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => 5 * size >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

function shape(tag, attributes, text) {
  const element = document.createElementNS($("plot").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, text);
}
