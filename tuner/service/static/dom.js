// Builds elements. A string always becomes a text node, so a user's text stays text.

export const byId = (id) => document.getElementById(id);

/** A field that is empty or wrong. */
export class FieldError extends Error {
  constructor(message, control) {
    super(message);
    this.control = control;
  }
}

/** An element with these properties and children. Children that are null or false are left out. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

/** Show this in a node, or hide the node if there is nothing to show. */
export function say(node, content) {
  node.hidden = !content;
  if (content instanceof Node) node.replaceChildren(content);
  else if (node.textContent !== (content ?? "")) node.textContent = content ?? "";
}

const drawn = new WeakMap();

/** Whether a node must be drawn again for this data. Leaving it keeps the focus and selection. */
export function hasChanged(node, data) {
  const key = JSON.stringify(data);
  const isNew = drawn.get(node) !== key;
  drawn.set(node, key);
  return isNew;
}

/** A handler that disables its button meanwhile, and shows any error above the view. */
export function action(run) {
  return async (event) => {
    event.preventDefault();
    const button = event.submitter ?? event.currentTarget;
    const address = location.hash;
    say(byId("error"), null);
    button.disabled = true;
    try {
      await run();
    } catch (error) {
      if (address === location.hash) dispatchEvent(new CustomEvent("problem", { detail: error }));
    } finally {
      button.disabled = false;
      dispatchEvent(new Event("refresh"));
    }
  };
}
