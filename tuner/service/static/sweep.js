// The view of one sweep. Its verdict and evidence are the report's, rendered by the server.

import { download, get, send, sweepPath } from "./api.js";
import { action, byId, element, hasChanged, say } from "./dom.js";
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
  for (const part of node.querySelectorAll("p, li, .result")) rewordAll(part);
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
  const { limit } = view.resume ?? {};
  for (const download of ["engine", "bundle"]) {
    byId(download).hidden = !view.downloads.includes(download);
    byId(download).classList.toggle("main", download === view.advised_download);
  }
  byId("report").hidden = view.state !== "complete";
  byId("cancel").hidden = !view.can_cancel;
  byId("resume").hidden = !view.resume || Boolean(limit);
  byId("go-on").hidden = !limit;
  byId("again").href = `#new/${view.sweep}`;
  byId("remove").hidden = Boolean(view.activity);
  if (hasChanged(byId("go-on"), limit) && limit) {
    byId("limit-name").textContent = labelOf(limit.name);
    byId("limit").value = limit.value;
  }
  say(byId("elsewhere"), view.elsewhere);
  if (hasChanged(byId("links"), view.links)) {
    const link = ({ text, address }) => element("p", {}, element("a", { href: `#${address}` }, inPageWords(text)));
    byId("links").replaceChildren(...view.links.map(link));
  }
}

const save = (what, suffix) => download(sweepPath(shown.sweep, `/${what}`), `${shown.sweep}.${suffix}`);
const post = (what) => send("POST", sweepPath(shown.sweep, `/${what}`));

byId("engine").onclick = action(() => save("engine", shown.engine_suffix));
byId("bundle").onclick = action(() => save("bundle", "bundle"));
byId("report").onclick = action(() => save("report", "html"));
byId("cancel").onclick = action(() => post("cancel"));
byId("resume").onclick = action(() => post("resume"));
byId("go-on").onsubmit = action(() => post(`resume?${new URLSearchParams({ [shown.resume.limit.name]: byId("limit").value })}`));
byId("remove").onclick = action(async () => {
  if (await removeSweeps([shown.sweep])) location.hash = "";
});
