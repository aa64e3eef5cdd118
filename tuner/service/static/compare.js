// The view of two sweeps side by side, with what differs in bold.

import { get, sweepPath } from "./api.js";
import { byId, element, hasChanged } from "./dom.js";
import { inPageWords } from "./wording.js";

// Unless these are the same, two times say nothing of which engine is faster.
const CONDITIONS = ["Device", "Timed at"];

export const id = "compare";
export const load = (...ids) => Promise.all(ids.map((sweep) => get(sweepPath(sweep, "/view"))));

export function clear() {
  hasChanged(byId("comparison"), null);
  byId("comparison").replaceChildren();
}

export function draw(views) {
  const columns = views.map((view) => ({ Model: view.name, Date: view.date, ...view.outcome, ...view.request }));
  if (hasChanged(byId("comparison"), columns)) {
    const links = views.map((view) => element("th", {}, element("a", { href: `#${view.sweep}` }, view.sweep)));
    const topics = new Set(["outcome", "request"].flatMap((part) => views.flatMap((view) => Object.keys(view[part]))));
    const rows = ["Model", "Date", ...topics].map((topic) => row(topic, columns.map((column) => column[topic] ?? "-")));
    const table = element("table", {}, element("tr", {}, element("th"), ...links), ...rows);
    byId("comparison").replaceChildren(summary(...views), table);
  }
  return views.some((view) => view.activity);
}

function row(topic, values) {
  const className = values[0] === values[1] ? "" : "differs";
  return element("tr", { className }, element("th", {}, topic), ...values.map((value) => element("td", {}, topic === "Warnings" ? inPageWords(value) : value)));
}

function summary(first, second) {
  const card = (...children) => element("div", { className: "card" }, ...children);
  if (!first.median_ms || !second.median_ms) return card("Their speeds can be compared once both have a winner.");
  const differing = CONDITIONS.filter((topic) => first.request[topic] !== second.request[topic]);
  if (differing.length) {
    return card(`Their times cannot be compared: they differ in ${differing.map((topic) => `“${topic}”`).join(" and ")}.`);
  }
  const ratio = second.median_ms / first.median_ms;
  return card(
    element("strong", {}, `A call of ${second.sweep}'s winner takes ${ratio.toFixed(2)}× the time of ${first.sweep}'s.`),
    element("p", { className: "soft" }, "They were timed at different moments. To time both in the same rounds, run on the server:"),
    element("code", {}, `tune compare ${second.sweep} --baseline ${first.sweep}`),
  );
}
