// The files of an earlier sweep that the form uses again. They stay on the server.

import { byId, element } from "./dom.js";

const MOST_NAMED = 3;

let sweep = null;
const boxes = new Map(); // By the field's name: the box that is ticked while its files are used.

export const isReused = (name) => Boolean(boxes.get(name)?.checked);

export function forgetEarlier() {
  sweep = null;
  boxes.clear();
  for (const offer of byId("form").querySelectorAll(".reused")) offer.remove();
}

/** Offer each field's files below its control. Choosing others in their place unticks them. */
export function offerFiles(id, files, onChange) {
  sweep = id;
  for (const [name, names] of Object.entries(files)) {
    const control = byId("form").elements.namedItem(name);
    const box = element("input", { type: "checkbox", checked: true });
    box.onchange = () => {
      if (box.checked) control.value = "";
      onChange(name);
    };
    const listed = names.length > MOST_NAMED ? `${names.length} files` : names.join(", ");
    control.closest("label").after(element("label", { className: "inline reused" }, box, `Use ${listed} again`));
    control.closest("details")?.setAttribute("open", "");
    boxes.set(name, box);
  }
}

export function stopReusing(...names) {
  for (const name of names) if (boxes.has(name)) boxes.get(name).checked = false;
}

/** Name the files that are used again in a request's form, apart from these fields'. */
export function appendReused(form, apartFrom) {
  const names = [...boxes.keys()].filter((name) => isReused(name) && !apartFrom.includes(name));
  if (names.length) form.append("earlier", sweep);
  for (const name of names) form.append("reuse", name);
}
