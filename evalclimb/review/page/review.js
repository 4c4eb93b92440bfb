// The reviewer's way through the queues.

import { conversation, element, optionButton, reference } from "./draw.js";

const $ = (id) => document.getElementById(id);
const KINDS = { cases: "Cases", outputs: "Replies" };
const MOST_NUMBERED = 9;

let reviewer, queues, view;
let kind = "cases";
let position = 0; // past the end of the queue, the closing card shows
let options = [];
let busy = false;

async function call(action, fields) {
  const request = { method: "POST", body: JSON.stringify({ reviewer, ...fields }) };
  const response = await fetch(`api/${action}`, request).catch(() => {
    throw new Error("The review server is not answering, so nothing was saved. Earlier answers are safe.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// One action at a time: a key pressed early must not answer a question that is not on screen yet.
async function act(action) {
  if (busy) return;
  document.body.ariaBusy = busy = true;
  $("problem").hidden = true;
  try {
    await action();
  } catch (error) {
    $("problem").textContent = error.message;
    $("problem").hidden = false;
  } finally {
    document.body.ariaBusy = busy = false;
  }
}

const open = (queue) => queue.filter((item) => !item.done).length;

function nextOpen(from) {
  const found = queues[kind].findIndex((item, index) => index >= from && !item.done);
  return found < 0 ? queues[kind].length : found;
}

async function start(name) {
  reviewer = name;
  queues = await call("queue");
  sessionStorage.reviewer = name;
  document.title = `Review: ${queues.eval}`;
  $("eval").textContent = queues.eval;
  $("reviewer").textContent = name;
  $("instructions").hidden = !queues.instructions;
  $("instructions").lastElementChild.textContent = queues.instructions;
  $("welcome").hidden = true;
  $("desk").hidden = false;
  await enter(!open(queues.cases) && open(queues.outputs) ? "outputs" : "cases");
}

function enter(chosen) {
  kind = chosen;
  return go(nextOpen(0));
}

async function go(to) {
  const item = queues[kind][to];
  const next = item ? await call("question", { id: item.id }) : null;
  const sameReply = Boolean(next?.output) && next.output === view?.output;
  [position, view] = [to, next];
  $("work").hidden = !view;
  $("finished").hidden = Boolean(view);
  document.activeElement.blur();
  drawProgress();
  if (!view) return drawFinished();
  if (item.done !== Boolean(view.own)) {
    item.done = Boolean(view.own);
    drawProgress();
  }
  drawQuestion();
  if (sameReply) return;
  $("reading").replaceChildren(...conversation(view));
  $("unfold").hidden = !$("reading").querySelector("details");
  scrollTo(0, 0);
  if (view.conversation.length > 1) $("input").scrollIntoView();
}

function drawProgress() {
  for (const [name, title] of Object.entries(KINDS)) {
    const [tab, queue] = [$(`tab-${name}`), queues[name]];
    const count = element("span", "quiet", `${queue.length - open(queue)} of ${queue.length} done`);
    tab.replaceChildren(queues.settling ? "Disputed cases " : `${title} `, count);
    tab.hidden = name !== kind && !queue.length;
    tab.setAttribute("aria-current", name === kind);
  }
  $("progress").max = queues[kind].length || 1;
  $("progress").value = queues[kind].length - open(queues[kind]);
}

function drawFinished() {
  options = [];
  const other = kind === "cases" ? "outputs" : "cases";
  const remaining = [kind, other].find((name) => open(queues[name]));
  const [title, text] = $("finished").children;
  title.textContent = remaining === kind ? "That was the last one" : `${KINDS[kind]} done. Thank you!`;
  if (!queues[kind].length) title.textContent = "No case is disputed";
  text.textContent = remaining
    ? `${KINDS[remaining]} still open: ${open(queues[remaining])}.`
    : "Everything is saved. You can close this page.";
  $("carry-on").hidden = !remaining;
  $("carry-on").textContent = remaining === kind ? "Go back to what you skipped" : `Go on to the ${KINDS[other].toLowerCase()}`;
  $("carry-on").onclick = () => act(() => enter(remaining));
  $("carry-on").focus();
}

function optionsFor({ output, expected, disputed }) {
  if (output) return [{ key: "y", label: "Yes", verdict: true }, { key: "n", label: "No", verdict: false }];
  const unclear = { key: "n", label: "Not clear: ambiguous or incomplete", verdict: false };
  const numbered = (list) => list.slice(0, MOST_NUMBERED).map((option, index) => ({ ...option, key: `${index + 1}` }));
  const typed = { key: "e", label: expected === null ? "Clear, and I will write the answer" : "Clear, but the answer is different", types: true };
  if (disputed.length) {
    const sides = disputed.map(({ verdict, answer, note }) => ({
      label: verdict ? (answer ?? "Clear, with no answer written") : unclear.label,
      detail: note && `Comment: ${note}`, verdict, answer,
    }));
    return [...numbered(sides), typed, ...(disputed.every((side) => side.verdict) ? [unclear] : [])];
  }
  const confirm = { key: "y", label: expected === null ? "Yes, it is clear" : "Clear, and this answer is right", verdict: true, answer: expected };
  if (!queues.choices.length || queues.choices.length > MOST_NUMBERED) return [confirm, typed, unclear];
  const labels = queues.choices.map((answer) => ({ label: answer, verdict: true, answer, compact: true }));
  return [confirm, ...numbered(labels), ...(queues.only_choices ? [] : [typed]), unclear];
}

function drawQuestion() {
  const { own, output, criterion, disputed } = view;
  const about = output ? "Is this true of the reply?" : `Case ${position + 1} of ${queues[kind].length}`;
  $("place").replaceChildren(about, ...view.tags.map((tag) => element("span", "tag", tag)));
  $("place").title = `Case ${view.case_id}`;
  $("question").textContent = criterion
    || (disputed.length ? "Reviewers disagree. Which is right?" : "Is this case clear, and what is the right answer?");
  $("reference").replaceChildren(...(disputed.length ? [] : reference(view)));
  $("note").value = own?.note ?? "";
  $("typing").hidden = true;
  $("options").hidden = false;
  options = optionsFor(view);
  const isOwn = (option) => option.verdict === own.verdict && (option.answer ?? null) === own.answer;
  const chosen = own && (options.find(isOwn) ?? options.find((option) => option.types));
  $("options").replaceChildren(...options.flatMap((option, index) => {
    const detail = option === chosen && option.types ? `You wrote: ${own.answer}` : option.detail;
    const button = optionButton({ ...option, detail, chosen: option === chosen });
    button.onclick = () => choose(option);
    const opensLabels = option.compact && !options[index - 1].compact;
    return opensLabels ? [element("h3", "", "Or pick the right answer"), button] : [button];
  }));
}

function choose(option) {
  if (!option.types) return act(() => save(option));
  $("options").hidden = true;
  $("typing").hidden = false;
  $("typed").value = view.own?.answer ?? view.expected ?? "";
  $("typed").select();
  $("suggestions").replaceChildren();
}

function suggest() {
  const typed = $("typed").value.trim().toLowerCase();
  const matching = queues.choices.filter((label) => typed && label.toLowerCase().includes(typed));
  $("suggestions").replaceChildren(...matching.slice(0, MOST_NUMBERED).map((answer) => {
    const button = element("button", "option compact", answer);
    button.type = "button";
    button.onclick = () => act(() => save({ verdict: true, answer, label: answer }));
    return button;
  }));
}

async function save({ verdict, answer, label }) {
  await call("answer", { id: view.id, verdict, answer: answer ?? "", note: $("note").value });
  queues[kind][position].done = true;
  $("saved").textContent = `Saved: ${label}`;
  await go(nextOpen(position + 1));
}

async function undo() {
  const undone = await call("undo");
  kind = undone.kind;
  if (!queues[kind].some((item) => item.id === undone.id)) queues = await call("queue");
  $("saved").textContent = "Undone.";
  await go(Math.max(queues[kind].findIndex((item) => item.id === undone.id), 0));
}

function step(by) {
  $("saved").textContent = "";
  return act(() => go(Math.min(Math.max(position + by, 0), queues[kind].length)));
}

function toggleFolds() {
  const folds = [...$("reading").querySelectorAll("details")];
  const opening = folds.some((fold) => !fold.open);
  for (const fold of folds) fold.open = opening;
}

function onKeyInField(event) {
  const inAnswer = event.target === $("typed");
  if (event.key === "Escape" || (event.key === "Enter" && !inAnswer)) {
    event.target.blur();
    $("typing").hidden = true;
    $("options").hidden = false;
  } else if (event.key === "Enter" && !event.shiftKey) {
    event.preventDefault();
    $("typing").requestSubmit();
  }
}

addEventListener("keydown", (event) => {
  if ($("desk").hidden || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea")) return onKeyInField(event);
  const key = event.key.toLowerCase();
  const option = options.find((candidate) => candidate.key === key);
  const action = option ? () => choose(option) : {
    arrowleft: () => step(-1),
    arrowright: () => step(1),
    u: () => act(undo),
    o: toggleFolds,
    c: () => $("note").focus(),
  }[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat && !busy) action(); // a held key must not answer a run of questions
});

$("welcome").onsubmit = (event) => {
  event.preventDefault();
  act(() => start($("name").value.trim()));
};
$("typing").onsubmit = (event) => {
  event.preventDefault();
  const answer = $("typed").value;
  act(() => save({ verdict: true, answer, label: answer }));
};
$("typed").oninput = suggest;
$("back").onclick = () => step(-1);
$("skip").onclick = () => step(1);
$("unfold").onclick = toggleFolds;
$("undo").onclick = () => act(undo);
$("leave").onclick = () => {
  sessionStorage.removeItem("reviewer");
  location.reload();
};
for (const name of Object.keys(KINDS)) $(`tab-${name}`).onclick = () => act(() => enter(name));
if (sessionStorage.reviewer) act(() => start(sessionStorage.reviewer));
