// The view of all sweeps: search, sort, and choose some to compare or remove.

import { get } from "./api.js";
import * as compare from "./compare.js";
import { action, byId, element, hasChanged } from "./dom.js";
import { removeSweeps } from "./removal.js";

const MOST_ROWS = 300;
const ORDERS = {
  Newest: (a, b) => b.created.localeCompare(a.created),
  Oldest: (a, b) => a.created.localeCompare(b.created),
  Model: (a, b) => modelName(a).localeCompare(modelName(b), undefined, { numeric: true }),
  Fastest: (a, b) => (a.latency_ms ?? Number.MAX_VALUE) - (b.latency_ms ?? Number.MAX_VALUE),
  "Speed-up": (a, b) => (b.speedup?.estimate ?? 0) - (a.speedup?.estimate ?? 0),
  Disk: (a, b) => b.disk_bytes - a.disk_bytes,
  State: (a, b) => stateOf(a).localeCompare(stateOf(b)),
};

let sweeps = [];
let chosen = new Set();

export const id = "list";
export const load = () => get("sweeps");

export function draw(document) {
  sweeps = document.sweeps;
  drawRows();
  return sweeps.some(isUnderWay);
}

export function clear() {
  sweeps = [];
  drawRows();
}

const modelName = (sweep) => sweep.model_name;
const isUnderWay = (sweep) => sweep.running || ["queued", "running"].includes(sweep.queue?.phase);
const dateOf = (sweep) => sweep.created.slice(0, 16).replace("T", " ");

function stateOf(sweep) {
  const { phase, ahead, progress } = sweep.queue ?? {};
  if (phase === "queued") return `queued, ${ahead} ahead`;
  if (phase === "running" || sweep.running) return `running, ${sweep.trials}${progress?.total ? ` of ${progress.total}` : ""} done`;
  if (sweep.stopped_by) return `stopped by ${sweep.stopped_by.replace("_", " ")}`;
  if (sweep.verdict) return sweep.verdict.replace("_", " ");
  return ["failed", "cancelled"].includes(phase) ? phase : sweep.state;
}

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = bytes / 1024 ** power;
  return `${amount.toFixed(power && amount < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function matches(sweep) {
  const text = [modelName(sweep), sweep.sweep, dateOf(sweep), stateOf(sweep), sweep.backend].join(" ").toLowerCase();
  return byId("search").value.toLowerCase().split(/\s+/).every((word) => text.includes(word));
}

function drawRows() {
  const sorted = [...sweeps].sort(ORDERS[byId("sort").value]);
  const found = sorted.filter(matches);
  const first = new Set(found.slice(0, MOST_ROWS));
  // What is ticked stays on the screen through any search, so that nothing is removed unseen.
  const shown = sorted.filter((sweep) => first.has(sweep) || chosen.has(sweep.sweep));
  chosen = new Set(shown.map((sweep) => sweep.sweep).filter((id) => chosen.has(id)));
  const looks = shown.map((sweep) => [sweep.sweep, stateOf(sweep), sweep.latency_ms, size(sweep.disk_bytes)]);
  if (hasChanged(byId("sweeps"), looks)) byId("sweeps").replaceChildren(...shown.map(row));
  let count = `${shown.length} of ${sweeps.length} shown. Dates are in UTC.`;
  if (shown.length > first.size) count += " Those that are ticked stay, whatever the search.";
  if (found.length > first.size) count += " Search to find the rest.";
  byId("list-count").textContent = sweeps.length ? count : "There are none yet. Start one with “New sweep”.";
  enableButtons();
}

function enableButtons() {
  byId("compare-chosen").disabled = chosen.size !== 2;
  byId("remove-chosen").disabled = chosen.size === 0;
}

function figure(label, text) {
  const cell = element("td", { className: text ? "number" : "number absent" }, text || "-");
  cell.dataset.label = label;
  return cell;
}

function row(sweep) {
  const box = element("input", { type: "checkbox", checked: chosen.has(sweep.sweep), ariaLabel: `Choose ${sweep.sweep}` });
  box.onchange = () => {
    if (box.checked) chosen.add(sweep.sweep);
    else chosen.delete(sweep.sweep);
    drawRows();
  };
  const hasStopped = sweep.stopped_by || sweep.verdict === "none_eligible" || sweep.queue?.phase === "failed";
  const mood = isUnderWay(sweep) ? "under-way" : hasStopped ? "stopped" : "";
  return element(
    "tr",
    {},
    element("td", {}, box),
    element("td", { className: "title" }, element("a", { href: `#${sweep.sweep}` }, modelName(sweep))),
    element("td", { className: "short soft" }, sweep.sweep),
    element("td", { className: "short soft" }, dateOf(sweep)),
    figure("ms", sweep.latency_ms && (sweep.latency_ms < 1000 ? sweep.latency_ms.toPrecision(4) : sweep.latency_ms.toFixed(0))),
    figure("Speed-up", sweep.speedup && `${sweep.speedup.estimate.toFixed(2)}×`),
    figure("Disk", size(sweep.disk_bytes)),
    element("td", { className: `short ${mood}` }, stateOf(sweep)),
  );
}

byId("sort").append(...Object.keys(ORDERS).map((name) => new Option(name)));
byId("search").oninput = byId("sort").onchange = drawRows;
byId("remove-chosen").onclick = action(() => removeSweeps([...chosen]));
byId("compare-chosen").onclick = () => {
  // Within one second, the list's own order tells: it has the latest first.
  const pair = sweeps.filter((sweep) => chosen.has(sweep.sweep)).reverse().sort(ORDERS.Oldest);
  compare.open(...pair.map((sweep) => sweep.sweep));
};
