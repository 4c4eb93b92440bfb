// The question beside the conversation: its options, the search among labels, and a written answer.

import { $, element, prose, reference } from "./draw.js";
import { draft, dropDraft, keepDraft } from "./drafts.js";
import { asksForNote } from "./note.js";

const MOST_NUMBERED = 9;
const SHORT_LABEL = 14;
const UNCLEAR = { key: "n", label: "Not clear: ambiguous or incomplete", verdict: false };

let view, labels, onlyLabels, give;
let options = [];
let found = [];
let highlighted = -1;

const asAnswer = (answer) => ({ label: answer, verdict: true, answer });
export const writtenAnswer = () => ({ ...asAnswer($("typed").value), written: true });
const numbered = (list) => list.map((option, index) => ({ ...option, key: index < MOST_NUMBERED ? `${index + 1}` : "" }));
const headed = (heading, list) => list.map((option, index) => (index ? option : { ...option, heading }));
const commented = (side) => side?.note && `Comment: ${side.note}`;
const searches = () => labels.length > MOST_NUMBERED && !view.output && !view.sides?.length;

function pairOptions() {
  if (view.choices.length) {
    return [...numbered(view.choices.map(asAnswer)), { key: "n", label: "No label fits, or I cannot tell", verdict: false }];
  }
  return [
    { key: "a", label: "Only A is right", verdict: true, answer: "A" },
    { key: "b", label: "Only B is right", verdict: true, answer: "B" },
    { key: "y", label: "Both are right", verdict: true, answer: "both" },
    { key: "n", label: "Neither is right, or I cannot tell", verdict: false },
  ];
}

function caseOptions({ expected, disputed, needs_answer: needsAnswer }) {
  const label = expected === null ? "Clear, and I will write the answer" : "Clear, but the answer is different";
  const written = searches() || onlyLabels || isWritingOnly() ? [] : [{ key: "e", label, writes: true }];
  const few = searches() ? [] : labels;
  if (disputed.length) return disputeOptions(disputed, few, written);
  const accept = { key: "y", label: expected === null ? "Yes, it is clear" : "Clear, and this answer is right", verdict: true, answer: expected };
  const compact = few.every((each) => each.length <= SHORT_LABEL);
  const picks = numbered(few.map((each) => ({ ...asAnswer(each), compact })));
  return [...(needsAnswer ? picks : [accept, ...headed("Or pick the right answer", picks)]), ...written, UNCLEAR];
}

// The answers that were given come first. A label keeps the key that it has on every other case.
function disputeOptions(disputed, few, written) {
  const answers = new Set([...few, ...disputed.filter((side) => side.verdict).map((side) => side.answer)]);
  const picks = [...answers].map((answer) => ({ ...asAnswer(answer), label: answer ?? "Clear, with no answer written" }));
  const sideOf = (option) => disputed.find((side) => side.verdict === option.verdict && side.answer === (option.answer ?? null));
  const every = [...numbered(picks), ...written, UNCLEAR];
  return [
    ...headed("What reviewers answered", every.filter(sideOf).map((option) => ({ ...option, detail: commented(sideOf(option)) }))),
    ...headed("Or another answer", every.filter((option) => !sideOf(option))),
  ];
}

const isWritingOnly = () => view.needs_answer && !labels.length && !view.disputed.length;

function outputOptions({ takes_notes: takesNotes, disputed }) {
  return [true, false].map((verdict) => {
    const detail = commented(disputed.find((side) => side.verdict === verdict));
    const label = (takesNotes ? ["Fail", "Pass"] : ["No", "Yes"])[Number(verdict)];
    return { key: verdict ? "y" : "n", label, verdict, compact: takesNotes && !disputed.length, detail };
  });
}

function title() {
  if (view.takes_notes) return "Did the assistant do well?";
  if (view.criterion) return view.criterion;
  if (view.sides) return view.choices.length ? "Which is the right label?" : "Which answer is right?";
  if (view.disputed.length > 1) return "Reviewers disagree. Which is right?";
  if (view.disputed.length) return "This case is settled.";
  if (view.needs_answer) return labels.length ? "Which is the right label?" : "What is the right answer?";
  return view.expected === null ? "Is this case clear?" : "Is this case clear, and is its answer right?";
}

function optionButton(option, chosen) {
  const text = element("span", "", prose(option.label), option.detail ? element("small", "", prose(option.detail)) : null);
  const key = option.key ? element("kbd", "", option.key.replace(/\b\w/g, (first) => first.toUpperCase())) : null;
  const button = element("button", option.compact ? "option compact" : "option", key, text);
  button.setAttribute("aria-pressed", chosen);
  button.onclick = () => choose(option);
  return option.heading ? [element("h3", "", option.heading), button] : [button];
}

export function ask(asked, queues, onAnswer) {
  [view, labels, onlyLabels, give] = [asked, queues.choices, queues.only_choices, onAnswer];
  if (view.output) options = outputOptions(view);
  else options = view.sides ? pairOptions() : caseOptions(view);
  // A key that could begin a search must not answer at once.
  const couldSearch = (key) => searches() && key && (/[a-z]/.test(key) || labels.some((label) => label.includes(key)));
  options = options.map((option) => (couldSearch(option.key) ? { ...option, key: `alt ${option.key}` } : option));
  document.body.classList.toggle("searching", searches());
  const { own } = view;
  const chosen = own && options.find((option) => option.verdict === own.verdict && (option.answer ?? null) === own.answer);
  $("question").textContent = title();
  $("reference").replaceChildren(...(view.disputed.length && !view.output ? [] : reference(view)));
  $("own").hidden = !own || Boolean(chosen);
  $("own").replaceChildren(element("h3", "", "Your answer"), prose(own?.answer ?? ""));
  $("options").replaceChildren(...options.flatMap((option) => optionButton(option, option === chosen)));
  $("typing").hidden = !isWritingOnly() && !draft("written", view.id);
  $("typed").value = draft("written", view.id) ?? own?.answer ?? view.expected ?? "";
  $("finding").hidden = !searches();
  $("find-title").textContent = view.needs_answer ? "Find the label" : "Or find another label";
  $("find").value = "";
  [found, highlighted] = [[], -1];
  if (searches()) search();
  // Where writing is the only way on, it starts at once; but not if a keyboard would cover the page.
  if (isWritingOnly() && !own && matchMedia("(pointer: fine)").matches) $("typed").focus({ preventScroll: true });
}

function choose(option) {
  if (view.takes_notes && !option.verdict && asksForNote()) return;
  if (!option.writes) return give(option);
  $("typing").hidden = false;
  $("typed").select();
}

const takeHighlighted = () => found[highlighted] && give(found[highlighted]);

function startSearch(text) {
  $("find").focus();
  $("find").value += text;
  search();
}

// Returns what a key pressed outside any field does to the question, if anything.
export function actionFor(name, character) {
  const option = options.find((candidate) => candidate.key === name);
  if (option) return () => choose(option);
  if (searches()) return !name.startsWith("alt ") && /^\S$/u.test(character) && (() => startSearch(character));
  return name === "e" && isWritingOnly() && (() => $("typed").select());
}

const words = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().split(/[\s_\-./:]+/).filter(Boolean);

// Lower is closer: the label itself, its start, the starts of its words, then any part of a word.
const [SAME, WITHIN_A_WORD] = [0, 3];

function distance(label, typed) {
  const parts = words(label);
  const [whole, start] = [parts.join(" "), typed.join(" ")];
  return [
    whole === start,
    whole.startsWith(start),
    typed.every((word) => parts.some((_, at) => parts.slice(at).join("").startsWith(word))),
    typed.every((word) => whole.includes(word)),
  ].indexOf(true);
}

function search() {
  const text = $("find").value.trim();
  const typed = words(text);
  const rank = (label) => distance(label, typed);
  const matching = labels.filter((label) => rank(label) >= 0);
  if (text) matching.sort((one, other) => (other === text) - (one === text) || rank(one) - rank(other) || one.length - other.length);
  found = matching.map(asAnswer);
  // Enter alone takes a label only if nothing else can be meant, so that a typo saves nothing.
  const likely = matching.filter((label) => rank(label) < WITHIN_A_WORD);
  const isSure = typed.length && likely.length && (likely.length === 1 || rank(likely[0]) === SAME);
  if (text && !onlyLabels && !labels.includes(text)) found.push({ ...asAnswer(text), shown: `A new label: ${text}` });
  $("found").replaceChildren(...found.map((option, index) => {
    const row = element("li", "", prose(option.shown ?? option.label));
    Object.assign(row, { id: `found-${index}`, role: "option", onclick: () => give(option) });
    return row;
  }));
  $("found").scrollTop = 0;
  $("found").hidden = !found.length;
  $("unsure").hidden = !text || isSure;
  $("unsure").textContent = matching.length ? "Type more, or choose one from the list." : "No label has those letters.";
  highlight(isSure ? 0 : -1);
}

function highlight(index) {
  highlighted = index;
  for (const [at, row] of [...$("found").children].entries()) row.ariaSelected = at === index;
  $("find").setAttribute("aria-activedescendant", index < 0 ? "" : `found-${index}`);
  $("found").children[index]?.scrollIntoView({ block: "nearest" });
}

function onEnter(event, action) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!event.repeat) action();
}

$("find").oninput = search;
$("find").onkeydown = (event) => {
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (by && found.length) {
    event.preventDefault();
    highlight(Math.min(Math.max(highlighted + by, 0), found.length - 1));
  }
  onEnter(event, takeHighlighted);
  if (event.key !== "Escape") return;
  $("find").value = "";
  search();
};
$("typed").onkeydown = (event) => onEnter(event, () => $("typing").requestSubmit());
$("typed").oninput = () => {
  if ($("typed").value.trim()) return keepDraft("written", view.id, $("typed").value);
  dropDraft("written", view.id);
  dropDraft("answer", view.id); // an empty box must not be sent on a retry
};
$("typing").onsubmit = (event) => {
  event.preventDefault();
  give(writtenAnswer());
};
