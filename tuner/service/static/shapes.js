// A model's inputs, with a field for each size that the server says it leaves open.
//
// A dimension is sent as `dim`. The values that set a shape, and the shape of an input of unknown
// rank, are sent as `shapes`, `min_shapes` and `max_shapes`.

import { FieldError, byId, element } from "./dom.js";

const BOUNDS = ["min_shapes", "shapes", "max_shapes"];
const OTHER_SOURCES = ["inputs", "dim", "shapes", "opt_shapes", "profile"];
const MOST_INPUTS_SHOWN = 12;
const KINDS = {
  dim: { word: /^\d{1,9}$/, form: "one whole number, or three with min ≤ opt ≤ max" },
  value: { word: /^-?\d{1,9}$/, form: "one whole number, such as 8 or -1, or three with min ≤ opt ≤ max" },
  shape: { word: /^\d{1,9}$/, form: "a shape, as in 1x3x224x224" },
};

let fields = []; // What the server says of each, with its control.

export const sizeControls = () => fields.map((field) => field.control);

/** What is typed in each field, by its id. */
export const typedSizes = () => Object.fromEntries(fields.map((field) => [field.id, field.control.value]));

export function clearInputs() {
  fields = [];
  byId("inputs").replaceChildren();
}

/** Show what the server read of a model, with these sizes typed in. */
export function showInputs(model, typed) {
  clearInputs();
  fields = model.sizes.map((field) => {
    const placeholder = field.kind === "shape" ? "such as 1x3x224x224" : field.is_needed ? "needed" : "optional";
    return { ...field, control: element("input", { placeholder, autocomplete: "off", value: typed[field.id] ?? "" }) };
  });
  byId("inputs").append(inputTable(model));
  if (!fields.length) return;
  const help = "One size, or min,opt,max as in 1,8,32: the middle one is timed. Samples settle those that are left empty.";
  const labels = fields.map((field) => element("label", {}, field.label, field.control));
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
  const hasOtherSource = OTHER_SOURCES.some((name) => form.has(name) || form.getAll("reuse").includes(name));
  const given = fields.filter((field) => read(field));
  const missing = fields.find((field) => field.is_needed && !read(field));
  if (missing && !hasOtherSource) {
    throw new FieldError(`“${missing.label}” is open in this model. Give it a size, or add “Sample inputs”.`, missing.control);
  }
  for (const field of given) {
    if (field.kind === "dim") form.append("dim", `${field.name}=${read(field).join(",")}`);
    if (field.kind === "shape") form.append("shapes", entry(field.name, read(field)));
  }
  for (const name of new Set(given.filter((field) => field.kind === "value").map((field) => field.name))) {
    appendValues(form, name, fields.filter((field) => field.kind === "value" && field.name === name));
  }
}

const entry = (name, sizes) => `${name.includes(",") ? `'${name}'` : name}:${sizes.join("x")}`;

function appendValues(form, name, own) {
  const missing = own.find((field) => !read(field));
  if (missing) throw new FieldError(`“${missing.label}” is empty. Give all the values of '${name}', or none.`, missing.control);
  const values = own.map(read);
  const hasRange = values.some((sizes) => sizes.length > 1);
  for (const [at, bound] of BOUNDS.entries()) {
    if (hasRange || bound === "shapes") form.append(bound, entry(name, values.map((sizes) => sizes[at % sizes.length])));
  }
}

function read(field) {
  const text = field.control.value.trim();
  if (!text) return null;
  const isShape = field.kind === "shape";
  const words = text.replaceAll("−", "-").split(isShape ? /\s*[x×,]\s*/i : /\s*[,;]\s*|\s+/);
  const sizes = words.map(Number);
  const isRange = sizes.length === 3 && sizes[0] <= sizes[1] && sizes[1] <= sizes[2];
  const { word, form } = KINDS[field.kind];
  if (words.every((each) => word.test(each)) && (isShape || sizes.length === 1 || isRange)) return sizes;
  throw new FieldError(`“${field.label}” cannot be '${text}': give ${form}.`, field.control);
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
    model.has_parts && "These are its encoder's. A model in parts is tuned on texts or clips, so give “Sample inputs” and “Processor files”.",
    model.is_decoder && "It is a decoder: “Prompt tokens” and “New tokens”, under “More on shapes”, set its lengths.",
    model.custom_operators.length > 0 &&
      `ONNX Runtime cannot run ${model.custom_operators.join(", ")}, so give “Sample inputs” and “Reference outputs”.`,
  ];
  return element("div", {}, element("table", {}, headings, ...rows), element("p", { className: "soft" }, remarks.filter(Boolean).join(" ")));
}
