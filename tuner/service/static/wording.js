// The server's messages name flags. On the page, they name its fields.

import { optionOfFlag } from "./options.js";

// A command in backticks is for a terminal, and a name in quotes is the user's: both stay.
const FLAG = /`[^`]*`|(?<!\w)'[^']*'|(?<![\w-])--[a-z][a-z-]*/g;

/** The message, with each flag that the form offers replaced by its field's label. */
export function inPageWords(message) {
  return message.replace(FLAG, (word) => {
    const option = optionOfFlag(word);
    return option ? `“${option.label}”` : word;
  });
}

/** The names of the options that a message speaks of. */
export function optionsNamedIn(message) {
  return (message.match(FLAG) ?? []).map(optionOfFlag).filter(Boolean).map((option) => option.name);
}

/** Reword every text within a node. */
export function rewordAll(node) {
  const texts = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) texts.currentNode.data = inPageWords(texts.currentNode.data);
}
