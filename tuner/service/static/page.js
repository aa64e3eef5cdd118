// Names from models and files reach the page only as text nodes.
const element = (id) => document.getElementById(id);
const routeText = (route) => Object.entries(route).map((pair) => pair.join("=")).join(" ") || "default";
const fileName = (path) => path.split("/").pop();
const isActive = (sweep) => ["queued", "running"].includes(sweep.queue?.phase);

let shown = null;
let watching = new AbortController();

async function call(path, options = {}) {
  const headers = { Authorization: `Bearer ${element("token").value.trim()}` };
  const response = await fetch(`v1/sweeps${path}`, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("Enter the token that `tune serve` printed.");
  const body = await response.json().catch(() => ({}));
  throw new Error(body.detail ?? `The server answered ${response.status}.`);
}

function guarded(action) {
  return async (event) => {
    event?.preventDefault();
    element("error").hidden = true;
    try {
      await action();
    } catch (error) {
      if (error.name === "AbortError") return;
      element("error").textContent = error.message;
      element("error").hidden = false;
    }
  };
}

function row(cells, kind = "") {
  const made = document.createElement("tr");
  made.className = kind;
  for (const cell of cells) made.insertCell().append(cell);
  return made;
}

function describe(sweep, winner) {
  const done = sweep.trials.filter((trial) => trial.status !== "pending").length;
  if (sweep.queue?.phase === "queued") return `Queued, with ${sweep.queue.ahead} ahead.`;
  if (isActive(sweep)) return `Running: ${done} routes done.`;
  if (sweep.state !== "complete") return sweep.queue?.error ?? "Stopped. Finished trials are kept.";
  if (!winner) return "No engine is eligible.";
  if (sweep.verdict === "default_stands") return "The default route stands.";
  const gain = sweep.speedup;
  const interval = gain && `95% interval ${gain.low.toFixed(2)} to ${gain.high.toFixed(2)}`;
  const speed = gain ? `, ${gain.estimate.toFixed(2)}× the default route's speed (${interval})` : "";
  return `Winner: ${routeText(winner.route)}${speed}.`;
}

function draw(sweep) {
  shown = sweep;
  const winner = sweep.trials.find((trial) => trial.id === sweep.winner);
  element("sweep").hidden = false;
  element("title").textContent = `${fileName(sweep.model)} on ${sweep.machine.hardware}`;
  element("state").textContent = describe(sweep, winner);
  element("engine").hidden = element("bundle").hidden = !winner;
  element("report").hidden = sweep.state !== "complete";
  element("cancel").hidden = !isActive(sweep);
  element("resume").hidden = isActive(sweep) || sweep.state === "complete" || !sweep.queue;
  const rows = sweep.trials.map((trial) => {
    const status = trial === winner ? "winner" : trial.status;
    const figures = [trial.latency_ms?.median.toPrecision(4), trial.loss?.toPrecision(2)];
    const result = [status.replace("_", " "), trial.reason].filter(Boolean).join(": ");
    return row([trial.id, routeText(trial.route), ...figures.map((f) => f ?? "-"), result], status);
  });
  element("trials").replaceChildren(...rows);
}

async function list() {
  const { sweeps } = await (await call("")).json();
  element("history").hidden = !sweeps.length;
  const rows = sweeps.map((sweep) => {
    const link = Object.assign(document.createElement("a"), { href: `#${sweep.sweep}` });
    link.append(sweep.sweep);
    const state = sweep.verdict?.replace("_", " ") ?? sweep.queue?.phase ?? sweep.state;
    const gain = sweep.speedup ? `${sweep.speedup.estimate.toFixed(2)}×` : "-";
    return row([link, fileName(sweep.model), gain, state]);
  });
  element("sweeps").replaceChildren(...rows);
}

// EventSource cannot send a token, so the stream is read by hand.
async function readEvents(id, signal) {
  const response = await call(`/${encodeURIComponent(id)}/events`, { signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    const last = lines.findLast((line) => line.startsWith("data: "));
    if (last) draw(JSON.parse(last.slice(6)));
  }
}

async function watch() {
  watching.abort();
  const { signal } = (watching = new AbortController());
  await list();
  while (location.hash.length > 1) {
    try {
      await readEvents(location.hash.slice(1), signal);
      if (!isActive(shown)) return list();
    } catch (error) {
      if (error.name !== "TypeError") throw error;
      element("state").textContent = "Waiting for the server…";
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

async function download(what, suffix) {
  const href = URL.createObjectURL(await (await call(`/${shown.sweep}/${what}`)).blob());
  Object.assign(document.createElement("a"), { href, download: `${shown.sweep}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

element("form").onsubmit = guarded(async () => {
  element("submit").disabled = true;
  try {
    const response = await call("", { method: "POST", body: new FormData(element("form")) });
    location.hash = (await response.json()).sweep;
  } finally {
    element("submit").disabled = false;
  }
});
for (const action of ["cancel", "resume"]) {
  element(action).onclick = guarded(() => call(`/${shown.sweep}/${action}`, { method: "POST" }).then(watch));
}
element("engine").onclick = guarded(() => download("engine", shown.backend === "onnxruntime" ? "onnx" : "plan"));
element("bundle").onclick = guarded(() => download("bundle", "bundle"));
element("report").onclick = guarded(() => download("report", "html"));
element("token").onchange = guarded(() => {
  sessionStorage.token = element("token").value;
  return watch();
});
window.onhashchange = guarded(watch);
element("token").value = sessionStorage.token ?? "";
if (element("token").value) guarded(watch)();
