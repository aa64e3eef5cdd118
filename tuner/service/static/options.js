// The form's settings: a field for each option that the server lists, in a fold for each section.

import { FieldError, byId, element } from "./dom.js";
import { inPageWords, rewordAll } from "./wording.js";

const OPEN_SECTIONS = ["Samples"];
const fields = new Map(); // By the option's name: the option, and its control.

export const hasOptions = () => fields.size > 0;
export const controlOf = (name) => fields.get(name)?.control;
export const labelOf = (name) => fields.get(name)?.option.label;
export const optionOfFlag = (flag) => [...fields.values()].find(({ option }) => option.flag === flag)?.option;

/** Build the folds, once. */
export function addOptions(options) {
  if (hasOptions()) return;
  for (const section of new Set(options.map((option) => option.section))) {
    const own = options.filter((option) => option.section === section);
    const changed = element("span", { className: "changed" });
    const fold = element(
      "details",
      { open: OPEN_SECTIONS.includes(section) },
      element("summary", {}, section, changed),
      element("div", { className: "fields" }, ...own.map(field)),
    );
    // A closed fold shows what is set in it, so that no setting goes unseen.
    fold.oninput = () => (changed.textContent = own.map(summary).filter(Boolean).join("; "));
    byId("options").append(fold);
  }
  rewordAll(byId("options"));
}

/** Empty every field, and close the folds. */
export function resetOptions() {
  const options = [...fields.values()].map(({ option }) => option);
  fields.clear();
  byId("options").replaceChildren();
  addOptions(options);
}

/** Type these words into the fields, which are named by their options. */
export function fillOptions(words) {
  for (const [name, lines] of Object.entries(words)) controlOf(name).value = lines.join("\n");
  summarise();
}

/** If the samples hold a file named labels, choose it as “Labels”. Return whether they do. */
export function takeLabelsFromSamples() {
  const files = [...controlOf("inputs").files];
  const found = files.filter((file) => /^labels\.\w+$/i.test(nameWithin(file)));
  if (found.length !== 1 || files.length === 1) return false;
  const chosen = new DataTransfer();
  chosen.items.add(found[0]);
  controlOf("labels").files = chosen.files;
  controlOf("labels").closest("details").open = true;
  summarise();
  return true;
}

/** Add whatever is set to a request's form, or throw a FieldError. */
export function appendOptions(form) {
  for (const { option, control } of fields.values()) {
    for (const text of texts(option, control)) form.append(option.name, text);
    const files = filesOf(option, control);
    for (const file of files) form.append(option.name, file, option.type === "file" ? file.name : nameWithin(file));
    if (control.files?.length && !files.length) {
      throw new FieldError(`“${option.label}” holds none of the files that it takes. ${inPageWords(option.help)}`, control);
    }
  }
}

const nameWithin = (file) => file.webkitRelativePath.split("/").slice(1).join("/") || file.name;

/** Of a model's whole folder, only the few files that the server reads are sent. */
function filesOf(option, control) {
  const patterns = option.patterns.map((glob) => new RegExp(`^${glob.replaceAll(".", "\\.").replaceAll("*", "[^/]*")}$`));
  return [...(control.files ?? [])].filter((file) => !patterns.length || patterns.some((each) => each.test(nameWithin(file))));
}

function summarise() {
  for (const fold of byId("options").querySelectorAll("details")) fold.oninput();
}

function texts(option, control) {
  if (option.type !== "text") return [];
  return control.value.split("\n").map((line) => line.trim()).filter(Boolean);
}

function summary(option) {
  const control = controlOf(option.name);
  const names = filesOf(option, control).map((file) => file.name);
  const values = names.length > 2 ? [`${names.length} files`] : [...names, ...texts(option, control)];
  return values.length ? `${option.label}: ${values.join(", ")}` : null;
}

function field(option) {
  const control = Object.assign(controlFor(option), { name: option.name });
  fields.set(option.name, { option, control });
  const help = option.repeated ? `${option.help} One to a line.` : option.help;
  const label = element("label", {}, option.label, control, element("small", {}, help));
  if (option.type !== "text") return element("div", {}, label, option.type === "files" && folderSwitch(control));
  if (option.choices.length && control.tagName === "INPUT") {
    const id = `choices-${option.name}`;
    label.append(element("datalist", { id }, ...option.choices.map((name) => new Option(name))));
    control.setAttribute("list", id);
  }
  return label;
}

function controlFor(option) {
  if (option.type !== "text") return element("input", { type: "file", multiple: option.type === "files" });
  if (option.only_choices) {
    return element("select", {}, new Option("default", ""), ...option.choices.map((name) => new Option(name)));
  }
  const plain = { spellcheck: false, autocapitalize: "off", autocomplete: "off" };
  return option.repeated ? element("textarea", { ...plain, rows: 1 }) : element("input", plain);
}

function folderSwitch(control) {
  const box = element("input", { type: "checkbox" });
  box.onchange = () => (control.webkitdirectory = box.checked);
  return element("label", { className: "inline" }, box, element("small", {}, "Choose a whole folder"));
}
