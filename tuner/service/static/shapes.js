// A model's inputs, with a field for each size that it leaves open.
//
// A named dimension is sent as `dim`. The server knows any other only by its place, so its
// input is sent whole, as `shapes`, `min_shapes` and `max_shapes`.

import { byId, element } from "./dom.js";

const BOUNDS = ["min_shapes", "shapes", "max_shapes"];
const MOST_INPUTS_SHOWN = 12;

/** A field that is empty or wrong. */
export class FieldError extends Error {
  constructor(message, control) {
    super(message);
    this.control = control;
  }
}

let named = new Map(); // By the dimension's name: its field.
let wholes = []; // For each input that is sent whole: the input, and a size or field for each axis.

export const firstSizeControl = () => byId("inputs").querySelector("input");

export function clearInputs() {
  named = new Map();
  wholes = [];
  byId("inputs").replaceChildren();
}

/** Show what the server read of a model. */
export function showInputs(model) {
  clearInputs();
  const required = model.is_decoder ? [] : model.inputs.filter((input) => !input.optional);
  for (const name of model.dimensions) {
    const isNeeded = required.some((input) => input.dims?.slice(1).some((dim) => mentions(dim, name)));
    named.set(name, sizeField(name, isNeeded));
  }
  if (!model.is_decoder) wholes = model.inputs.map(whole).filter(Boolean);
  const fields = new Set([...named.values(), ...wholes.flatMap(({ axes }) => axes)]);
  const labels = [...fields].filter((field) => field.label).map((field) => field.label);
  byId("inputs").append(inputTable(model));
  if (!labels.length) return;
  const help = "One size, or min,opt,max as in 1,8,32: the middle one is timed. Samples can give them instead.";
  byId("inputs").append(
    element(
      "fieldset",
      {},
      element("legend", {}, "Dimensions"),
      element("small", {}, help),
      element("div", { className: "fields" }, ...labels),
    ),
  );
}

/** Add the sizes to a request's form, or throw a FieldError. */
export function appendSizes(form) {
  const hasOtherSource = ["inputs", "dim", "shapes", "opt_shapes", "profile"].some((name) => form.has(name));
  for (const [name, field] of named) {
    const sizes = read(field, field.isNeeded && !hasOtherSource);
    if (sizes) form.append("dim", `${name}=${sizes.join(",")}`);
  }
  for (const { input, axes } of wholes) {
    const own = axes.filter((axis) => axis.control && !named.has(axis.name));
    if (!own.some((field) => read(field, field.isNeeded && !hasOtherSource))) continue;
    const sizes = axes.flatMap((axis) => (axis.control ? axesOf(axis) : [[axis, axis, axis]]));
    const name = input.name.includes(",") ? `'${input.name}'` : input.name;
    const hasRange = sizes.some(([min, , max]) => min !== max);
    for (const [at, bound] of BOUNDS.entries()) {
      if (hasRange || bound === "shapes") form.append(bound, `${name}:${sizes.map((each) => each[at]).join("x")}`);
    }
  }
}

function mentions(dim, name) {
  return typeof dim === "string" && (dim === name || dim.split(/\W+/).includes(name));
}

function isSumOfNames(dim) {
  return typeof dim === "string" && [...named.keys()].some((name) => mentions(dim, name));
}

/** The axes of an input that `dim` cannot settle, or null. */
function whole(input) {
  const isNeeded = !input.optional;
  if (input.dims === null) {
    return { input, axes: [{ ...sizeField(`${input.name}, whole shape`, isNeeded, "such as 1x3x224x224"), isShape: true }] };
  }
  if (input.decides_shape) {
    const count = input.dims.reduce((product, dim) => product * (Number.isInteger(dim) ? dim : 1), 1);
    const title = (at) => `${input.name}, value${count > 1 ? ` ${at}` : ""}`;
    return { input, axes: Array.from({ length: count }, (_, at) => sizeField(title(at), isNeeded)) };
  }
  if (input.dims.every((dim) => Number.isInteger(dim) || isSumOfNames(dim))) return null;
  const axis = (dim, at) => named.get(dim) ?? sizeField(`${input.name}, axis ${at}`, isNeeded && at > 0);
  return { input, axes: input.dims.map((dim, at) => (Number.isInteger(dim) ? dim : axis(dim, at))) };
}

function sizeField(name, isNeeded, placeholder = isNeeded ? "needed" : "optional") {
  const control = element("input", { placeholder, autocomplete: "off" });
  return { name, isNeeded, control, label: element("label", {}, name, control) };
}

/** The min, opt and max of each axis that a field stands for. A batch that is left empty is 1. */
function axesOf(field) {
  const sizes = read(field, field.isNeeded) ?? [1];
  if (field.isShape) return sizes.map((size) => [size, size, size]);
  return [[0, 1, 2].map((at) => sizes[at % sizes.length])];
}

function read(field, isNeeded) {
  const text = field.control.value.trim();
  if (!text && isNeeded) {
    throw new FieldError(`“${field.name}” is open in this model. Give it a size, or add “Sample inputs”.`, field.control);
  }
  if (!text) return null;
  const words = text.split(field.isShape ? /\s*[x×,]\s*/i : /\s*[,;]\s*|\s+/);
  const sizes = words.map(Number);
  const isRange = sizes.length === 3 && sizes[0] <= sizes[1] && sizes[1] <= sizes[2];
  if (words.every((word) => /^\d{1,9}$/.test(word)) && (field.isShape || sizes.length === 1 || isRange)) return sizes;
  const form = field.isShape ? "a shape, as in 1x3x224x224" : "one whole number, or three with min ≤ opt ≤ max";
  throw new FieldError(`“${field.name}” cannot be '${text}': give ${form}.`, field.control);
}

function inputTable(model) {
  const rows = model.inputs.slice(0, MOST_INPUTS_SHOWN).map((input) => {
    const remarks = [input.optional && "optional", input.decides_shape && "its values set a shape"];
    const cells = [input.name, input.dtype, [input.shape, ...remarks].filter(Boolean).join(", ")];
    return element("tr", {}, ...cells.map((cell) => element("td", {}, cell)));
  });
  const headings = element("tr", {}, ...["Input", "Type", "Shape"].map((text) => element("th", {}, text)));
  const remarks = [
    model.inputs.length > rows.length && `And ${model.inputs.length - rows.length} more inputs.`,
    `Outputs: ${model.outputs.slice(0, 4).map((output) => output.name).join(", ")}${model.outputs.length > 4 ? ", …" : "."}`,
    model.is_decoder && "It is a decoder: “Prompt tokens” and “New tokens”, under “More on shapes”, set its lengths.",
    model.custom_operators.length > 0 &&
      `ONNX Runtime cannot run ${model.custom_operators.join(", ")}, so give “Sample inputs” and “Reference outputs”.`,
  ];
  return element("div", {}, element("table", {}, headings, ...rows), element("p", { className: "soft" }, remarks.filter(Boolean).join(" ")));
}
