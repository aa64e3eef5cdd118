// The view of two sweeps: what the server finds when it runs both winners, and their settings.

import { get, send, sweepPath } from "./api.js";
import { action, byId, element, hasChanged, say } from "./dom.js";
import { inPageWords } from "./wording.js";

const UNDER_WAY = ["queued", "running"];

let shown = null; // The ids of the older sweep and of the newer.
let isAskedFor = false;

const pathOf = ([older, newer], rest = "") => sweepPath(newer, `/comparisons/${encodeURIComponent(older)}${rest}`);

export const id = "compare";
export const load = (...ids) => Promise.all([get(pathOf(ids)), ...ids.map((sweep) => get(sweepPath(sweep, "/view")))]);

/** Go to this view, and queue the comparison unless it has been made. */
export function open(older, newer) {
  isAskedFor = true;
  location.hash = `compare/${older}/${newer}`;
}

export function clear() {
  shown = null;
  for (const node of [byId("findings"), byId("comparison")]) {
    hasChanged(node, null);
    node.replaceChildren();
  }
}

export function draw([{ queue, comparison }, ...views]) {
  shown = views.map((view) => view.sweep);
  const isUnderWay = UNDER_WAY.includes(queue?.phase);
  const haveWinners = views.every((view) => view.downloads.length > 0);
  const findings = comparison?.summary.map(({ kind, text }) => [kind, text]) ?? [["", standing(queue, haveWinners)]];
  if (hasChanged(byId("findings"), findings)) byId("findings").replaceChildren(...findings.map(finding));
  say(byId("compare-fault"), queue?.phase === "failed" ? inPageWords(queue.error) : null);
  byId("run-comparison").hidden = isUnderWay || !haveWinners;
  byId("run-comparison").textContent = queue ? "Compare again" : "Compare";
  byId("cancel-comparison").hidden = !isUnderWay;
  drawTable(views);
  if (isAskedFor && haveWinners && !comparison && !isUnderWay) byId("run-comparison").click();
  isAskedFor = false;
  return isUnderWay || views.some((view) => view.activity);
}

function standing(queue, haveWinners) {
  if (queue?.phase === "queued") return `The comparison is queued, with ${queue.ahead} ahead of it.`;
  if (queue?.phase === "running") return queue.progress?.doing ?? "Starting the comparison";
  if (!haveWinners) return "They can be compared once both have a winner.";
  return queue?.phase === "failed" ? "They could not be compared." : "“Compare” times both winners in the same rounds, and scores both.";
}

function finding([kind, text], place) {
  const words = inPageWords(text);
  const className = { warning: "warning", detail: "soft" }[kind] ?? "";
  return element("p", { className }, place ? words : element("strong", {}, words));
}

function drawTable(views) {
  const columns = views.map((view) => view.facts);
  if (!hasChanged(byId("comparison"), [shown, columns])) return;
  const links = views.map((view) => element("th", {}, element("a", { href: `#${view.sweep}` }, view.sweep)));
  const topics = [...new Set(columns.flatMap(Object.keys))];
  const rows = topics.map((topic) => row(topic, columns.map((column) => column[topic] ?? "-")));
  byId("comparison").replaceChildren(element("table", {}, element("tr", {}, element("th"), ...links), ...rows));
}

function row(topic, values) {
  const className = values[0] === values[1] ? "" : "differs";
  const cells = values.map((value) => element("td", {}, topic === "Warnings" ? inPageWords(value) : value));
  return element("tr", { className }, element("th", {}, topic), ...cells);
}

byId("run-comparison").onclick = action(() => send("POST", pathOf(shown)));
byId("cancel-comparison").onclick = action(() => send("POST", pathOf(shown, "/cancel")));
