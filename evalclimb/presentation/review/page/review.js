// The reviewer's way through the queues: saving, moving, undoing, and what happens when that fails.

import { $, conversation, element, parse, prose } from "./draw.js";
import { draft, dropDraft, keepDraft, openDrafts } from "./drafts.js";
import { actionFor, ask, writtenAnswer } from "./question.js";
import { isAskingForNote, noteSaved, noteText, showNote } from "./note.js";

const KINDS = { notes: "Conversations", cases: "Cases", outputs: "Replies", pairs: "Pairs" };
const PATIENCE_MS = 30_000;

let reviewer, queues, view;
let kind = "cases";
let position = 0; // past the end of the queue, the closing card shows
let steps = []; // the answers and skips that Undo takes back
let busy = false;

class Refusal extends Error {}

async function call(action, fields, keepalive = false) {
  const request = { method: "POST", body: JSON.stringify({ reviewer, ...fields }), keepalive, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch(`api/${action}`, request).catch(() => {
    throw new Error("The server is not answering. Once it has been started again, retry.");
  });
  const text = await response.text();
  if (!response.ok) throw new (response.status === 400 ? Refusal : Error)(text);
  return parse(text);
}

// Runs stages in turn. Each is a function, with the sentence that is true if it fails.
// One action at a time: a key pressed early must not answer a question that is not on screen yet.
async function act(...stages) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  $("problem").hidden = true;
  try {
    for (; stages.length; stages.shift()) await stages[0].run();
  } catch (error) {
    $("saved").textContent = "";
    $("cause").textContent = `${stages[0].failure} ${error.message}`;
    $("retry").hidden = error instanceof Refusal;
    $("retry").onclick = () => act(...stages);
    $("problem").hidden = false;
    $("retry").focus();
  } finally {
    document.body.ariaBusy = busy = false;
    remember();
  }
}

const loading = (run) => ({ run, failure: "The page could not be loaded." });
const hasNewComment = () => Boolean(view) && noteText() !== view.note;
const comment = () => ({ id: view.id, verdict: null, note: noteText() });
const keepingComment = {
  failure: "Your comment is not saved yet.",
  async run() {
    if (!hasNewComment()) return;
    const said = comment();
    await call("answer", said);
    view.note = said.note;
    noteSaved(said.note);
    $("saved").textContent = view.takes_notes ? "Note saved." : "Comment saved.";
  },
};

// An answer that could not be saved is sent before anything else is done, even after a reload.
const keepingAnswer = {
  failure: "Your answer is not saved yet.",
  async run() {
    const unsaved = view && draft("answer", view.id);
    if (!unsaved) return;
    // The boxes may have been edited since the first try.
    const { verdict, answer: text, label } = unsaved.written ? writtenAnswer() : unsaved;
    const said = { id: view.id, entry: unsaved.entry, verdict, answer: text ?? "", note: noteText() };
    await call("answer", said).catch((error) => {
      if (error instanceof Refusal) dropDraft("answer", said.id);
      throw error;
    });
    dropDraft("answer", said.id);
    dropDraft("written", said.id);
    noteSaved(said.note);
    steps.push({ id: said.id, entry: said.entry });
    queues[kind][position].done = true;
    view.note = said.note;
    $("saved").textContent = `Saved: ${label}`;
  },
};
const hasUnsavedAnswer = () => Boolean(view && draft("answer", view.id));
const KEEPING = [keepingAnswer, keepingComment];

const hasDraft = ({ id }) => Boolean(draft("answer", id) || draft("written", id));
const open = (queue) => queue.filter((item) => !item.done).length;
const placeKey = () => JSON.stringify([queues.eval, queues.settling, reviewer]);

// A reload comes back to the same question, with the same steps to undo.
function remember() {
  if (!queues) return;
  sessionStorage[placeKey()] = JSON.stringify({ id: view?.id, steps });
  $("undo").disabled = !steps.length;
}

function nextOpen(from) {
  const found = queues[kind].findIndex((item, index) => index >= from && !item.done);
  return found < 0 ? queues[kind].length : found;
}

async function loadQueues() {
  queues = { notes: [], cases: [], outputs: [], pairs: [], ...await call("queue") };
  openDrafts(queues.eval, queues.settling, reviewer);
  for (const item of everyItem().filter(hasDraft)) item.done = false;
}

const everyItem = () => Object.keys(KINDS).flatMap((each) => queues[each]);
const kindOf = (id) => Object.keys(KINDS).find((each) => queues[each].some((item) => item.id === id));

async function start(name) {
  reviewer = name;
  await loadQueues();
  sessionStorage.reviewer = name;
  document.title = `Review: ${queues.eval}`;
  $("eval").textContent = queues.eval;
  $("reviewer").textContent = name;
  $("instructions").hidden = !queues.instructions;
  $("instructions").lastElementChild.replaceWith(prose(queues.instructions));
  $("welcome").hidden = true;
  $("desk").hidden = false;
  const place = JSON.parse(sessionStorage[placeKey()] ?? "{}");
  steps = (place.steps ?? []).filter((step) => kindOf(step.id));
  const { id } = everyItem().find((item) => draft("answer", item.id)) ?? place;
  if (kindOf(id)) return visit(id);
  const kinds = Object.keys(KINDS);
  await enter(kinds.find((each) => open(queues[each])) ?? kinds.find((each) => queues[each].length) ?? "cases");
}

function enter(chosen) {
  const first = queues[chosen].findIndex((item) => !item.done);
  return go(first < 0 ? queues[chosen].length : first, chosen);
}

const visit = (id) => go(queues[kindOf(id)].findIndex((item) => item.id === id), kindOf(id));

async function go(to, among = kind) {
  const item = queues[among][to];
  const next = item ? await call("question", { id: item.id }) : null;
  const sameReply = Boolean(next?.output) && next.output === view?.output;
  [kind, position, view] = [among, to, next];
  $("work").hidden = !view;
  $("finished").hidden = Boolean(view);
  $("back").disabled = !position;
  $("skip").disabled = !view;
  document.activeElement.blur();
  drawProgress();
  if (!sameReply) drawReading();
  if (!view) return drawFinished();
  const counted = `${view.sides ? "Pair" : view.takes_notes ? "Conversation" : "Case"} ${position + 1} of ${queues[kind].length}`;
  const lead = `Is this true of the ${view.whole ? "conversation" : "reply"}?`;
  $("place").replaceChildren(view.output && !view.takes_notes ? lead : counted, ...view.tags.map((tag) => element("bdi", "tag", tag)));
  $("place").title = `Case ${view.case_id}`;
  showNote(view);
  ask(view, queues, answer);
}

function drawReading() {
  $("reading").replaceChildren(...(view ? conversation(view) : []));
  $("unfold").hidden = !$("reading").querySelector("details");
  scrollTo(0, 0);
  $("jump").hidden = !view || $("input").getBoundingClientRect().bottom < innerHeight * 0.75 || view.conversation.length < 2;
}

const jump = () => $("input")?.scrollIntoView();

function drawProgress() {
  const left = (queue) => (queues.settling ? queue.filter((item) => "disputed" in item).length : open(queue));
  for (const [name, title] of Object.entries(KINDS)) {
    const [tab, queue] = [$(`tab-${name}`), queues[name]];
    const count = `${queue.length - left(queue)} of ${queue.length} ${queues.settling ? "settled" : "done"}`;
    tab.replaceChildren(queues.settling ? "Disputes " : `${title} `, element("span", "quiet", count));
    tab.hidden = name !== kind && !queue.length;
    tab.setAttribute("aria-current", name === kind);
  }
  $("progress").max = queues[kind].length || 1;
  $("progress").value = queues[kind].length - left(queues[kind]);
}

function ending(disputed, remaining) {
  if (disputed.length) {
    const title = disputed.length > 1 ? `${disputed.length} are still disputed` : "1 is still disputed";
    return [title, "A case or a label stays out of the eval until more than half of its reviewers agree. Change your answer, or ask one more person."];
  }
  if (kind === "notes" && remaining !== kind) return ["Every conversation is read", "Next, “evalclimb draft” groups the notes into failure modes."];
  if (remaining) {
    return [remaining === kind ? "That was the last one" : `${KINDS[kind]} done`, `${KINDS[remaining]} still open: ${open(queues[remaining])}.`];
  }
  const saved = "Everything is saved. You can close this page.";
  if (queues.settling) return ["Nothing is disputed", saved];
  if (kind === "pairs") return ["Every pair is labelled. Thank you!", `${saved} Whoever started it gets the result by pressing Ctrl-C in their terminal.`];
  return ["All done. Thank you!", saved];
}

function drawFinished() {
  const disputed = queues.cases.filter((item) => "disputed" in item);
  const remaining = !queues.settling && [kind, ...Object.keys(KINDS)].find((name) => open(queues[name]));
  const [title, text] = $("finished").children;
  [title.textContent, text.textContent] = ending(disputed, remaining);
  $("disputes").replaceChildren(...disputed.map((item) => {
    const button = element("button", "option", prose(item.disputed));
    button.onclick = () => move(() => visit(item.id));
    return button;
  }));
  $("carry-on").hidden = !remaining;
  $("carry-on").textContent = remaining === kind ? "Go back to what you skipped" : `Go on to the ${KINDS[remaining]?.toLowerCase()}`;
  $("carry-on").onclick = () => move(() => enter(remaining));
  $("carry-on").focus();
}

// With pairs and disputes, what is done depends on other people too.
const isShared = () => kind === "pairs" || queues.settling;
const newId = () => [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

function answer(option) {
  if (busy) return;
  keepDraft("answer", view.id, { ...option, entry: newId() });
  return act(...KEEPING, movingOn);
}

const movingOn = {
  failure: "Your answer is saved, but the next question could not be loaded.",
  async run() {
    if (isShared()) await loadQueues();
    const at = queues[kind].findIndex(({ id }) => id === view.id);
    if ("disputed" in queues[kind][at]) $("saved").textContent = "Saved, but that one is still disputed.";
    await go(nextOpen(at + 1));
  },
};

function move(run) {
  $("saved").textContent = "";
  return act(...KEEPING, loading(async () => {
    const item = queues[kind][position];
    await run();
    if (!item || !hasDraft(item)) return;
    item.done = false;
    $("saved").textContent = "The answer that you typed is kept for when you come back. It is not saved yet.";
    drawProgress();
    if (!view) drawFinished();
  }));
}

function skip() {
  const item = queues[kind][position];
  return item && move(async () => {
    await go(position + 1);
    if (!item.done) steps.push({ id: item.id });
  });
}

const back = () => position && move(() => go(position - 1));

function undo() {
  let step;
  return (steps.length || hasUnsavedAnswer()) && act(...KEEPING, {
    failure: "Nothing is undone yet.",
    async run() {
      step = steps.at(-1);
      if (step.entry) await call("undo", { entry: step.entry });
      steps.pop();
    },
  }, {
    failure: "It is undone, but the question could not be loaded.",
    async run() {
      await loadQueues();
      await visit(step.id);
      $("saved").textContent = step.entry ? "Your answer to this one is taken back." : "Back at the one you skipped.";
    },
  });
}

function toggleFolds() {
  const folds = [...$("reading").querySelectorAll("details")];
  const opening = folds.some((fold) => !fold.open);
  for (const fold of folds) fold.open = opening;
}

const KEYS = { arrowleft: back, arrowright: skip, u: undo, o: toggleFolds, j: jump, c: () => $("note").focus() };

// A key that types no Latin letter, as on a Hebrew keyboard, goes by its place on the keyboard.
function keyName({ key, code }) {
  const place = /^(?:Key|Digit)(.)$/.exec(code);
  return (place && !/^[a-z\d]$/i.test(key) ? place[1] : key).toLowerCase();
}

addEventListener("keydown", (event) => {
  if ($("desk").hidden || event.isComposing) return;
  const [key, field] = [keyName(event), event.target.closest("input, textarea")];
  // A phone has no Shift, and a note needs its lines.
  const addsLine = event.shiftKey || (view?.takes_notes && matchMedia("(pointer: coarse)").matches);
  const endsNote = key === "enter" && field === $("note") && !addsLine;
  if (endsNote || (field && key === "escape")) {
    event.preventDefault();
    field.blur();
    return endsNote && isAskingForNote() ? answer({ verdict: false, label: "Fail" }) : act(keepingComment);
  }
  const isChord = event.ctrlKey || event.metaKey;
  if (field && (field.value || !(isChord || event.altKey || key.startsWith("arrow")))) return;
  const name = event.altKey ? `alt ${key}` : key;
  const action = isChord ? key === "z" && !event.altKey && undo : (view && actionFor(name, event.key)) || KEYS[name];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat && !busy) action(); // a held key must not answer a run of questions
});

// The second click of a double-click would land on the next question's button.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("#asking, #finished, #undo, #retry")) return;
  event.stopPropagation();
  event.preventDefault();
}, true);

// A comment also outlives a reload, or a closed tab.
addEventListener("beforeunload", () => {
  if (hasNewComment()) call("answer", comment(), true).catch(() => {});
});
document.addEventListener("visibilitychange", () => document.hidden && hasNewComment() && act(keepingComment));

async function signIn(name) {
  await act({ run: () => start(name), failure: "" });
  if (hasUnsavedAnswer()) await act(...KEEPING, movingOn);
}

$("welcome").onsubmit = (event) => {
  event.preventDefault();
  signIn($("name").value.trim());
};
Object.entries({ back, skip, undo, jump, unfold: toggleFolds }).forEach(([id, action]) => { $(id).onclick = action; });
$("leave").onclick = () => move(() => {
  sessionStorage.removeItem("reviewer");
  location.reload();
});
for (const name of Object.keys(KINDS)) $(`tab-${name}`).onclick = () => move(() => enter(name));
if (sessionStorage.reviewer) signIn(sessionStorage.reviewer);
