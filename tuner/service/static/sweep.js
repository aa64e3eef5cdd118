// The view of one sweep. Its verdict and evidence are the report's, rendered by the server.

import { download, get, send, sweepPath } from "./api.js";
import { action, byId, hasChanged, say } from "./dom.js";
import { labelOf } from "./options.js";
import { removeSweeps } from "./removal.js";
import { inPageWords, rewordAll } from "./wording.js";

let shown = null; // Every button acts on this sweep, and only while it is on the screen.

export const id = "sweep";
export const load = (sweep) => get(sweepPath(sweep, "/view"));

export function clear() {
  shown = null;
  drawMarkup(byId("verdict"), "");
  drawMarkup(byId("evidence"), "");
  hasChanged(byId("go-on"), null);
}

export function draw(view) {
  shown = view;
  document.title = `${view.name} – routetune`;
  say(byId("title"), view.name);
  say(byId("subtitle"), `Sweep ${view.sweep}, ${view.date}`);
  say(byId("fault"), view.queue?.phase === "failed" ? inPageWords(view.queue.error) : null);
  drawActivity(view.activity);
  drawMarkup(byId("verdict"), view.verdict_html);
  drawMarkup(byId("evidence"), view.evidence_html);
  drawButtons(view);
  return Boolean(view.activity);
}

/** The only markup that the page takes. The server's templates have escaped all text in it. */
function drawMarkup(node, markup) {
  if (!hasChanged(node, markup)) return;
  node.innerHTML = markup;
  for (const part of node.querySelectorAll(".verdict, .result")) rewordAll(part);
}

function drawActivity(activity) {
  byId("activity").hidden = !activity;
  if (!activity) return;
  say(byId("doing"), activity.doing);
  say(byId("tally"), activity.tally);
  if (activity.total) Object.assign(byId("bar"), { max: activity.total, value: activity.done });
  else byId("bar").removeAttribute("value");
}

function drawButtons(view) {
  const isIdle = !view.activity;
  const isComplete = view.state === "complete";
  const limit = view.wider_limit;
  byId("engine").hidden = byId("bundle").hidden = !view.engine_suffix;
  byId("engine").classList.toggle("main", !view.is_doubtful && !limit);
  byId("report").hidden = !isComplete;
  byId("cancel").hidden = isIdle;
  byId("resume").hidden = !(isIdle && view.is_own && !isComplete);
  byId("remove").hidden = !isIdle;
  byId("go-on").hidden = !(isIdle && view.is_own && limit);
  if (hasChanged(byId("go-on"), limit) && limit) {
    byId("limit-name").textContent = labelOf(limit.name);
    byId("limit").value = limit.value;
  }
  const flag = limit ? ` --${limit.name.replace("_", "-")} ${limit.value}` : "";
  const advice = `It was started from the command line. To go on, run there: tune resume ${view.sweep}${flag}`;
  say(byId("elsewhere"), !view.is_own && (limit || !isComplete) ? advice : null);
}

const save = (what, suffix) => download(sweepPath(shown.sweep, `/${what}`), `${shown.sweep}.${suffix}`);
const post = (what) => send("POST", sweepPath(shown.sweep, `/${what}`));

byId("engine").onclick = action(() => save("engine", shown.engine_suffix));
byId("bundle").onclick = action(() => save("bundle", "bundle"));
byId("report").onclick = action(() => save("report", "html"));
byId("cancel").onclick = action(() => post("cancel"));
byId("resume").onclick = action(() => post("resume"));
byId("go-on").onsubmit = action(() => post(`resume?${new URLSearchParams({ [shown.wider_limit.name]: byId("limit").value })}`));
byId("remove").onclick = action(async () => {
  if (await removeSweeps([shown.sweep])) location.hash = "";
});
