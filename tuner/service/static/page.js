// Shows the view that the address names, and keeps it up to date.
//
// A view has an `id`, which is its section's. `load` fetches its data. `draw` shows that, and
// returns whether a sweep in it is under way. `clear` forgets all that it showed.

import { RequestError, UNAUTHORISED, UNREACHABLE, credentials, get } from "./api.js";
import * as compare from "./compare.js";
import { byId, say } from "./dom.js";
import * as form from "./form.js";
import * as list from "./list.js";
import { addOptions, hasOptions } from "./options.js";
import * as sweep from "./sweep.js";
import { inPageWords } from "./wording.js";

const VIEWS = [list, form, sweep, compare];
const BUSY_MS = 1000;
const IDLE_MS = 4000;
const AWAY = [UNREACHABLE, 502, 504]; // The last two are a proxy's.

let latestRefresh = 0;
let timer;
let drawnAt = null;
let loadError = null;

function addressed() {
  const [first, ...rest] = location.hash.slice(1).split("/");
  if (!first) return { view: list, ids: [] };
  if (first === "new") return { view: form, ids: rest.slice(0, 1) };
  if (first === "compare" && rest.length === 2) return { view: compare, ids: rest };
  return { view: sweep, ids: [first] };
}

function clearViews() {
  for (const view of VIEWS) {
    byId(view.id).hidden = true;
    view.clear();
  }
  say(byId("error"), null);
  document.title = "routetune";
  drawnAt = null;
}

function showSignIn(reason) {
  byId("sign-in").hidden = !reason;
  byId("main").hidden = byId("nav").hidden = Boolean(reason);
  say(byId("sign-in-reason"), reason);
  if (reason) byId("token").focus();
}

function askForToken() {
  const { ids } = addressed();
  const purpose = ids.length ? ` to open sweep ${ids.join(" and ")}` : "";
  let reason = "";
  if (credentials.token) reason = "That is not this server's token. ";
  if (credentials.token === sessionStorage.getItem("token")) reason = "The server's token has changed. ";
  clearViews();
  showSignIn(`${reason}Enter the token that \`tune serve\` printed${purpose}.`);
}

function showAway(isAway) {
  const age = drawnAt ? ` What is shown is from ${drawnAt.toLocaleTimeString()}.` : "";
  say(byId("offline"), isAway ? `The server cannot be reached. Trying again.${age}` : null);
  byId("main").inert = isAway;
}

async function refresh() {
  clearTimeout(timer);
  const own = ++latestRefresh;
  const { view, ids } = addressed();
  let isBusy = false;
  try {
    if (!hasOptions()) addOptions((await get("options")).options);
    const data = await view.load(...ids);
    if (own !== latestRefresh) return;
    sessionStorage.setItem("token", credentials.token);
    showSignIn(null);
    showAway(false);
    if (loadError) say(byId("error"), (loadError = null));
    isBusy = view.draw(data);
    byId(view.id).hidden = false;
    drawnAt = new Date();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    if (own !== latestRefresh) return;
    isBusy = AWAY.includes(error.status);
    showAway(isBusy);
    if (error.status === UNAUTHORISED) return askForToken();
    if (!isBusy) showLoadError(error, ids);
  }
  if (!document.hidden) timer = setTimeout(refresh, isBusy ? BUSY_MS : IDLE_MS);
}

function showLoadError(error, ids) {
  clearViews();
  showSignIn(null);
  const missing = `This server has no sweep ${ids.join(" or ")}. It may have been removed.`;
  loadError = error.status === 404 ? missing : error.message;
  say(byId("error"), loadError);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  credentials.token = byId("token").value.trim();
  byId("token").value = "";
  refresh();
};
addEventListener("hashchange", () => {
  clearViews();
  scrollTo(0, 0);
  refresh();
});
addEventListener("refresh", refresh);
// A refresh follows each action. It tells of a lost server or token, for as long as that lasts.
addEventListener("problem", ({ detail: error }) => {
  if (!(error instanceof RequestError)) throw error;
  if (error.status === UNAUTHORISED || AWAY.includes(error.status)) return;
  say(byId("error"), inPageWords(error.message));
  byId("error").scrollIntoView({ block: "nearest" });
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
