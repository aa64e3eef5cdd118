// The view that submits a sweep. The model goes first, so that its inputs can be shown.
//
// At `#new/ID`, it starts with that sweep's settings and files.

import { get, sweepPath, upload } from "./api.js";
import { FieldError, byId, say } from "./dom.js";
import { appendReused, forgetEarlier, isReused, offerFiles, stopReusing } from "./earlier.js";
import { appendOptions, controlOf, fillOptions, resetOptions, takeLabelsFromSamples } from "./options.js";
import { MODEL_LABELS, showError } from "./problems.js";
import { appendSizes, clearInputs, showInputs, typedSizes } from "./shapes.js";

const EXPIRED = 410;

let uploading = new AbortController();
let model = null; // What the server read of it. `upload` is its name there, if it was sent ahead.
let earlier = null; // What the form was filled in with, and the `address` that asked for that.
let sizes = {}; // They outlast a change of model, for its fields of the same names.

export const id = "new";

export async function load(address) {
  // Asking for the options only shows that the server and the token still hold.
  if (!address || address === earlier?.address) return get("options").then(() => address && earlier);
  const [sweep, changes = ""] = address.split("?");
  return { ...(await get(sweepPath(sweep, `/form?${changes}`))), sweep, address };
}

export function draw(wanted) {
  if ((wanted ?? null) === earlier) return false;
  reset();
  if (wanted) fillIn(wanted);
  return false;
}

export const clear = () => showError(null);

function reset() {
  byId("form").reset();
  forgetModel();
  forgetEarlier();
  resetOptions();
  sizes = {};
  earlier = null;
  say(byId("filled-in"), null);
}

function fillIn(wanted) {
  earlier = wanted;
  sizes = wanted.sizes;
  fillOptions(wanted.options);
  const { model: _, weights, ...others } = wanted.files;
  offerFiles(wanted.sweep, wanted.model ? wanted.files : others, (name) => name === "model" && readModel());
  const remarks = [
    `These are the settings of sweep ${wanted.sweep}, of ${wanted.name}.`,
    !wanted.model && "The service cannot use its model again, so choose one.",
    wanted.left_out.length > 0 && `Left out, since they cannot be taken over: ${wanted.left_out.join(", ")}.`,
  ];
  say(byId("filled-in"), remarks.filter(Boolean).join(" "));
  readModel();
}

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
  model = null;
  sizes = { ...sizes, ...typedSizes() };
  showError(null);
  clearInputs();
  byId("options").hidden = !earlier;
  setBusy(false);
}

function setBusy(isBusy) {
  byId("submit").disabled = isBusy;
  say(byId("reading"), isBusy ? "Uploading" : null);
  if (isBusy) showError(null);
}

function showModel(read) {
  model = read;
  showInputs(model, sizes);
  byId("options").hidden = false;
}

async function readModel() {
  forgetModel();
  if (isReused("model")) return showModel(earlier.model);
  if (!byId("model").files.length) return;
  const { signal } = (uploading = new AbortController());
  setBusy(true);
  try {
    showModel(await upload("models", modelFiles(), progress("Reading the model"), signal));
  } catch (error) {
    if (!signal.aborted) showError(error);
  } finally {
    if (!signal.aborted) setBusy(false);
  }
}

async function startSweep() {
  const form = new FormData();
  appendOptions(form);
  appendReused(form, model.upload ? Object.keys(MODEL_LABELS) : []);
  appendSizes(form);
  const post = () => upload("sweeps", form, progress("Checking the settings, and running the model on its samples"));
  try {
    if (model.upload) {
      form.append("upload", model.upload);
      return await post();
    }
  } catch (error) {
    if (error.status !== EXPIRED) throw error;
  }
  form.delete("upload");
  for (const [name, file] of modelFiles()) form.append(name, file);
  return post();
}

async function submit(event) {
  event.preventDefault();
  if (!model && byId("model").files.length) return readModel();
  if (!model) return showError(new FieldError("Choose an “ONNX model”.", byId("model")));
  setBusy(true);
  byId("model").disabled = byId("weights").disabled = true;
  try {
    const { sweep } = await startSweep();
    reset(); // The next model starts from the defaults.
    location.hash = sweep;
  } catch (error) {
    showError(error);
  } finally {
    byId("model").disabled = byId("weights").disabled = false;
    setBusy(false);
  }
}

byId("form").onchange = ({ target }) => {
  if (target.type !== "file") return;
  stopReusing(target.name);
  if (target.name === "model") stopReusing("weights");
  if (target.name in MODEL_LABELS) readModel();
  // A file named labels is a sample only of a model that has such an input.
  const isLabelsAnInput = model?.inputs.some((input) => input.name === "labels");
  if (target === controlOf("inputs") && !isLabelsAnInput && takeLabelsFromSamples()) stopReusing("labels");
};
byId("form").onsubmit = submit;
