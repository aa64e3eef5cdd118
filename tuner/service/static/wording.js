// The server's messages are written for a terminal. On the page they name its fields and buttons.

import { optionOfFlag } from "./options.js";

// A command is in backticks. A name in quotes is the user's, and stays.
const TERM = /`[^`]*`|(?<!\w)'[^']*'|(?<![\w-])--[a-z][a-z-]*/g;
const SENTENCE_END = /(?<=\.) (?=[A-Z`-])/;
const EQUIVALENTS = [
  [/Run `tune resume[^`]*`/g, "Start that sweep again"],
  [/`tune resume` builds/g, "“Start again” builds"],
  [/start afresh with `tune sweep`|sweep again in a new --workdir/g, "start the sweep again"],
  [/ in a new --workdir/g, ""],
  [/a folder or hf:OWNER\/NAME with --processor/g, "its files as --processor"],
  [/its custom operators with --plugin, or /g, ""],
  [/Give the operators that it lacks with --plugin, or use/g, "Use"],
];

const isForTerminal = (term) => term.startsWith("`tune ") || (term.startsWith("--") && !optionOfFlag(term));

/** The message with labels for flags. Advice that only a terminal could follow is left out. */
export function inPageWords(message) {
  const [cause, ...advice] = EQUIVALENTS.reduce((text, pair) => text.replace(...pair), message).split(SENTENCE_END);
  const usable = advice.map((sentence) => {
    const [words, ...lines] = sentence.split("\n"); // Further lines point into the user's text.
    return (words.match(TERM) ?? []).some(isForTerminal) ? ["", ...lines].join("\n") : ` ${sentence}`;
  });
  return [cause, ...usable].join("").replace(TERM, (term) => {
    const option = optionOfFlag(term);
    return option ? `“${option.label}”` : term;
  });
}

/** The names of the options that a message speaks of. */
export function optionsNamedIn(message) {
  return (message.match(TERM) ?? []).map(optionOfFlag).filter(Boolean).map((option) => option.name);
}

/** Reword every text within a node. */
export function rewordAll(node) {
  const texts = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) texts.currentNode.data = inPageWords(texts.currentNode.data);
}
