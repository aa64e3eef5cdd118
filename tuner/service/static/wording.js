// The server's messages are written for a terminal. On the page they name its fields and buttons.

import { optionOfFlag } from "./options.js";

// A command is in backticks. A name in quotes is the user's, and stays.
const TERM = /`[^`]*`|(?<!\w)'[^']*'|(?<![\w-])--[a-z][a-z-]*/g;
const SENTENCE_END = /(?<=\.) (?=[A-Z`-])/;
const BUTTONS = { resume: "Start again" }; // By their commands.

const labelOfTerm = (term) => (term.startsWith("`tune ") ? BUTTONS[term.split(/[ `]/)[2]] : optionOfFlag(term)?.label);
const isForTerminal = (term) => /^(`tune |--)/.test(term) && !labelOfTerm(term);

/** The message with labels for flags and commands. Advice that only a terminal could follow is left out. */
export function inPageWords(message) {
  const [cause, ...advice] = message.split(SENTENCE_END);
  const usable = advice.map((sentence) => {
    const [words, ...lines] = sentence.split("\n"); // Further lines point into the user's text.
    return (words.match(TERM) ?? []).some(isForTerminal) ? ["", ...lines].join("\n") : ` ${sentence}`;
  });
  return [cause, ...usable].join("").replace(TERM, (term) => {
    const label = labelOfTerm(term);
    return label ? `“${label}”` : term;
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
