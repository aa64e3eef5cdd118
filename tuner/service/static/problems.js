// Shows why the form was refused, beside the field that is at fault.

import { RequestError, UNAUTHORISED, UNREACHABLE } from "./api.js";
import { FieldError, byId, say } from "./dom.js";
import { controlOf, labelOf } from "./options.js";
import { sizeControls } from "./shapes.js";
import { inPageWords, optionsNamedIn } from "./wording.js";

export const MODEL_LABELS = { model: "ONNX model", weights: "Weight files" };
const SIZE_OPTIONS = ["dim", "shapes", "min_shapes", "opt_shapes", "max_shapes", "profile"];

/** For sizes, those that were typed. If none were, the first that could be. */
function controlsNamed(name) {
  if (name in MODEL_LABELS) return [byId(name)];
  if (!SIZE_OPTIONS.includes(name)) return [controlOf(name)].filter(Boolean);
  const all = [...sizeControls(), ...SIZE_OPTIONS.map(controlOf)];
  const typed = all.filter((control) => control.value.trim());
  return typed.length ? typed : all.slice(0, 1);
}

function culprits(error) {
  if (error.control) return [error.control];
  // "dim" stands for any size. Another option of sizes is named only for a fault of its own.
  if (error.field !== "dim" && SIZE_OPTIONS.includes(error.field)) return [controlOf(error.field)];
  return (error.field ? [error.field] : optionsNamedIn(error.message)).flatMap(controlsNamed);
}

/** Say what is wrong, and open and mark the fields that it concerns. Null clears it. */
export function showError(error) {
  for (const marked of byId("form").querySelectorAll("[aria-invalid]")) marked.removeAttribute("aria-invalid");
  byId("options").after(byId("form-error"));
  if (!error) return say(byId("form-error"), null);
  if (!(error instanceof RequestError || error instanceof FieldError)) throw error;
  if (error.status === UNAUTHORISED) return dispatchEvent(new Event("refresh"));
  const label = MODEL_LABELS[error.field] ?? labelOf(error.field);
  let message = inPageWords(error.message);
  if (label && !message.startsWith(`“${label}”`)) message = `“${label}”: ${message}`;
  if (error.status === UNREACHABLE) message = "The upload did not get through, or is over the server's limit. Nothing was started.";
  say(byId("form-error"), message);
  byId("form-error").classList.toggle("columns", error.message.includes("\n"));
  const controls = culprits(error);
  for (const control of controls) {
    control.setAttribute("aria-invalid", "true");
    control.closest("details")?.setAttribute("open", "");
  }
  // The message stands by its field, which may be far above the button.
  controls[0]?.closest(".fields").after(byId("form-error"));
  controls[0]?.focus();
  byId("form-error").scrollIntoView({ block: "nearest" });
}
