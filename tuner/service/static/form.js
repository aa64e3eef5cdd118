// The view that submits a sweep. The model goes first, so that its inputs can be shown.

import { RequestError, UNAUTHORISED, UNREACHABLE, get, upload } from "./api.js";
import { byId, say } from "./dom.js";
import { appendOptions, controlOf, labelOf, resetOptions } from "./options.js";
import { FieldError, appendSizes, clearInputs, firstSizeControl, showInputs } from "./shapes.js";
import { inPageWords, optionsNamedIn } from "./wording.js";

const EXPIRED = 410;
const MODEL_LABELS = { model: "ONNX model", weights: "Weight files" };

let uploading = new AbortController();
let staged = null; // The server's name for the model that it has read.

export const id = "new";
export const load = () => get("options"); // It only shows that the server and the token still hold.
export const draw = () => false;
export const clear = () => showError(null);

function modelFiles() {
  const form = new FormData();
  for (const name of Object.keys(MODEL_LABELS)) {
    for (const file of byId(name).files) form.append(name, file);
  }
  return form;
}

function progress(then) {
  return (share) => say(byId("reading"), share < 1 ? `Uploading: ${Math.floor(100 * share)}%` : then);
}

function forgetModel() {
  uploading.abort();
  staged = null;
  showError(null);
  clearInputs();
  byId("options").hidden = true;
  setBusy(false);
}

function setBusy(isBusy) {
  byId("submit").disabled = isBusy;
  say(byId("reading"), isBusy ? "Uploading" : null);
  if (isBusy) showError(null);
}

async function readModel() {
  forgetModel();
  if (!byId("model").files.length) return;
  const { signal } = (uploading = new AbortController());
  setBusy(true);
  try {
    const model = await upload("models", modelFiles(), progress("Reading the model"), signal);
    staged = model.upload;
    showInputs(model);
    byId("options").hidden = false;
  } catch (error) {
    if (!signal.aborted) showError(error);
  } finally {
    if (!signal.aborted) setBusy(false);
  }
}

async function startSweep() {
  const form = new FormData();
  appendOptions(form);
  appendSizes(form);
  form.append("upload", staged);
  const post = () => upload("sweeps", form, progress("Checking the settings and the samples"));
  try {
    return await post();
  } catch (error) {
    if (error.status !== EXPIRED) throw error;
  }
  form.delete("upload");
  for (const [name, file] of modelFiles()) form.append(name, file);
  return post();
}

async function submit(event) {
  event.preventDefault();
  if (!byId("model").files.length) return showError(new FieldError("Choose an “ONNX model”.", byId("model")));
  if (!staged) return readModel();
  setBusy(true);
  byId("model").disabled = byId("weights").disabled = true;
  try {
    const { sweep } = await startSweep();
    byId("form").reset(); // The next model starts from the defaults.
    forgetModel();
    resetOptions();
    location.hash = sweep;
  } catch (error) {
    showError(error);
  } finally {
    byId("model").disabled = byId("weights").disabled = false;
    setBusy(false);
  }
}

function controlNamed(name) {
  if (name in MODEL_LABELS) return byId(name);
  const control = controlOf(name);
  return name === "dim" && !control.value ? (firstSizeControl() ?? control) : control;
}

/** Say what is wrong, and open and mark the fields that it concerns. */
function showError(error) {
  for (const marked of byId("form").querySelectorAll("[aria-invalid]")) marked.removeAttribute("aria-invalid");
  byId("options").after(byId("form-error"));
  if (!error) return say(byId("form-error"), null);
  if (!(error instanceof RequestError || error instanceof FieldError)) throw error;
  if (error.status === UNAUTHORISED) return dispatchEvent(new Event("refresh"));
  const label = MODEL_LABELS[error.field] ?? labelOf(error.field);
  const hasCaret = error.message.includes("\n");
  let message = `${label ? `“${label}”: ` : ""}${inPageWords(error.message)}`;
  if (error.status === UNREACHABLE) message = "The upload did not get through, or is over the server's limit. Nothing was started.";
  say(byId("form-error"), message);
  byId("form-error").classList.toggle("columns", hasCaret);
  const names = label ? [error.field] : optionsNamedIn(error.message);
  const controls = error.control ? [error.control] : names.map(controlNamed);
  for (const control of controls) {
    control.setAttribute("aria-invalid", "true");
    control.closest("details")?.setAttribute("open", "");
  }
  // The message stands by its field, which may be far above the button.
  controls[0]?.closest(".fields").after(byId("form-error"));
  controls[0]?.focus();
  byId("form-error").scrollIntoView({ block: "nearest" });
}

byId("model").onchange = byId("weights").onchange = readModel;
byId("form").onsubmit = submit;
