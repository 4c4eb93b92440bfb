// Cases' text reaches the page only through textContent.
const FIRST_PAGE = 12;
const PAGE = 100;
const MOST_UNMET = 8;
const LEAST_ALIKE = 120;
const MARKS = { met: "kept", unmet: "reverted", fixed: "kept", passing: "kept", pass: "kept", broken: "reverted", lower: "reverted", failing: "reverted", fail: "reverted" };

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function press(buttons, chosen) {
  for (const button of buttons) button.setAttribute("aria-pressed", button === chosen);
}

function marked(status, text = status) {
  return element("span", "decision", element("i", `mark ${MARKS[status] ?? "none"}`), text);
}

// `alike` is how many characters at its start are the same in the answers beside it.
function turn([who, text], className = "turn", alike = 0) {
  const body = element("div", text ? "text" : "quiet", text || "(empty)");
  body.dir = "auto";
  body.classList.toggle("code", who === "diff" || who.startsWith("tool "));
  if (who === "diff") body.replaceChildren(...text.split(/^/m).map((line) => element("span", { "+": "good", "-": "bad" }[line[0]] ?? "", line)));
  if (alike) {
    const differs = element("mark", "", text.slice(alike));
    body.replaceChildren(element("span", "quiet", text.slice(0, alike)), differs);
    requestAnimationFrame(() => (body.scrollTop = differs.offsetTop - 60));
  }
  return element("div", className, element("small", "", alike ? `${who} (marked from where the answers differ)` : who), body);
}

let pictures;

function attachment([label, key]) {
  pictures ??= JSON.parse(one("#pictures").textContent);
  const shown = pictures[key]
    ? Object.assign(element("img", ""), { src: pictures[key], alt: label })
    : element("div", "quiet", "Its picture is left out to keep this file small. The review page shows it.");
  return element("div", "turn attachment", element("small", "", label), shown);
}

function check({ label, met, wording, why }) {
  const lines = [wording && element("div", "wording", wording), why && element("div", "text quiet", why)];
  return element("div", "finding", marked(met ? "met" : "unmet", label), ...lines);
}

const answerOf = ({ turns }) => turns.findLast(([who]) => who === "assistant");

// Returns the length of the long opening that different answers share, up to a whole word, or 0.
function sharedStart(answers) {
  const [first, ...others] = new Set(answers);
  let length = 0;
  while (others.length && first[length] && others.every((text) => text[length] === first[length])) length++;
  return length < LEAST_ALIKE ? 0 : length - first.slice(0, length).match(/\S{0,20}$/u)[0].length;
}

function outcome(seen, trials, alike) {
  const title = marked(seen.verdict, trials > 1 ? `${seen.verdict}, ${seen.count} of ${trials} trials` : seen.verdict);
  const said = seen.turns.map((each) => turn(each, "turn", each === answerOf(seen) ? alike : 0));
  return element("div", "outcome", title, ...said, ...seen.notes.map((note) => turn(note, "turn reason")), ...seen.checks.map(check));
}

function transcript(item, names) {
  const alike = sharedStart(item.sides.flat().map(answerOf).filter(Boolean).map(([, text]) => text));
  const sides = item.sides.map((outcomes, place) => {
    const trials = outcomes.reduce((sum, { count }) => sum + count, 0);
    const shown = trials ? outcomes.map((each) => outcome(each, trials, alike)) : [element("p", "quiet", "Not run.")];
    return element("div", "", names.length > 1 ? element("h4", "", names[place]) : "", ...shown);
  });
  return element(
    "div",
    "opened",
    ...item.turns.map((each) => turn(each)),
    ...(item.attachments ?? []).map(attachment),
    item.expected === null ? "" : turn(["expected", item.expected]),
    element("div", sides.length > 2 ? "pair many" : "pair", ...sides),
    element("p", "quiet", [item.id, item.kind, ...item.tags].join(" · ")),
  );
}

function row(item, names, open) {
  const subject = [item.attachments?.at(-1)[0].replace(/ \([^(]*$/, ""), item.turns.at(-1)?.[1]];
  const input = element("span", "subject", subject.filter(Boolean).join(": ").slice(0, 300));
  input.dir = "auto";
  const made = element("details", "", element("summary", "case", marked(item.status), input, element("small", "", item.split)));
  made.addEventListener("toggle", () => made.append(transcript(item, names)), { once: true });
  made.open = open;
  return made;
}

function searchable(item) {
  const outcomes = item.sides.flat();
  const turns = [...item.turns, ...outcomes.flatMap((seen) => [...seen.turns, ...seen.notes])];
  const checks = outcomes.flatMap((seen) => seen.checks.flatMap(({ label, why }) => [label, why]));
  const texts = [item.id, item.split, item.kind, item.expected, ...item.tags, ...(item.attachments ?? []).map(([label]) => label), ...turns.map(([, text]) => text), ...checks];
  return texts.join("\n").toLowerCase();
}

function commonest(names) {
  const counts = new Map();
  for (const name of names) counts.set(name, (counts.get(name) ?? 0) + 1);
  return [...counts].sort(([, a], [, b]) => b - a);
}

// Returns the cases in a script element, each with the values that it has for each filter.
function readCases(selector) {
  const { checks: shared, cases } = JSON.parse(one(selector).textContent);
  const readCheck = ([named, met, why]) => {
    const [name, wording] = Array.isArray(named) ? named : shared[named];
    return { name, wording, met, why, label: `${met ? "Met" : "Not met"}: ${name}` };
  };
  for (const item of cases) {
    item.sides = item.sides.map((outcomes) =>
      outcomes.map(([verdict, count, turns, notes, checks]) => ({ verdict, count, turns, notes, checks: checks.map(readCheck) })),
    );
    const current = "rivals" in one("#cases").dataset ? item.sides.flat() : item.sides.at(-1);
    const checks = current.flatMap((seen) => seen.checks);
    item.unmet = [...new Set(checks.filter(({ met }) => !met).map(({ name }) => name))];
    const kind = item.kind === "synthetic" ? [item.kind] : [item.kind, "real"];
    item.values = { split: [item.split], kind, tag: item.tags, check: [...new Set(checks.map(({ label }) => label))] };
  }
  return cases;
}

function fillSelect(select, cases) {
  const counts = commonest(cases.flatMap((item) => item.values[select.id]));
  const telling = counts.filter(([, count]) => count < cases.length || select.id === "check");
  if (select.id === "check") telling.sort(([a], [b]) => b.startsWith("Not") - a.startsWith("Not"));
  for (const [name] of telling) select.append(new Option(name === "real" && select.id === "kind" ? "All but synthetic" : name, name));
  select.hidden = !telling.length;
}

function setUpCases() {
  const whole = { cases: readCases("#transcripts"), names: JSON.parse(one("#cases").dataset.sides), title: "" };
  const [search, selects, statuses] = [one("#search"), all(".filters select"), all("[data-status]")];
  const number = (count) => count.toLocaleString("en");
  // The list is of the whole page's cases, unless a link has picked some.
  let source = whole;
  let status = "";

  function show(most = FIRST_PAGE) {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (item) =>
      selects.every(({ id, value }) => !value || item.values[id].includes(value)) &&
      words.every((word) => (item.text ??= searchable(item)).includes(word));
    const counts = new Map(commonest(whole.cases.filter(matches).map((item) => item.status)));
    for (const button of statuses.slice(1)) button.lastChild.textContent = number(counts.get(button.dataset.status) ?? 0);
    press(statuses, source === whole && statuses.find((button) => button.dataset.status === status));

    const found = source.cases.filter((item) => matches(item) && (!status || item.status === status));
    const list = one("#found");
    if (most === FIRST_PAGE) list.replaceChildren();
    list.append(...found.slice(list.children.length, most).map((item) => row(item, source.names, found.length === 1)));
    list.hidden = !found.length;
    const unmet = commonest(found.flatMap((item) => item.unmet)).slice(0, MOST_UNMET);
    const failed = unmet.map(([name, count]) => `“${name}” in ${number(count)}`).join("; ");
    one("#unmet").textContent = source.title + (failed && `Checks that fail among these cases: ${failed}.`);
    const count = `${number(list.children.length)} of ${number(found.length)} shown.`;
    one("#count").textContent = source.title + (found.length ? count : "No case matches.");
    one("#more").hidden = found.length <= most;
  }

  function showOnly(picked, filter = {}) {
    [source, status, search.value] = [picked, "", ""];
    for (const select of selects) {
      // A value that every case has, or a criterion that none fails, is no option yet.
      const value = filter[select.id] ?? "";
      if (select.id === "check" && ![...select.options].some((option) => option.value === value)) select.append(new Option(value));
      select.value = value;
      if (select.selectedIndex < 0) select.value = "";
    }
    show();
  }

  for (const select of selects) fillSelect(select, whole.cases);
  for (const button of statuses) {
    button.addEventListener("click", () => {
      [source, status] = [whole, button.dataset.status];
      show();
    });
  }
  for (const link of all("[data-cases]")) {
    link.addEventListener("click", () => {
      const { cases, round, title } = link.dataset;
      const ids = new Set(cases.split(" "));
      const names = [`Before round ${round}`, `With round ${round}'s change`];
      const from = round ? { cases: readCases(`#transcripts-${round}`), names } : whole;
      showOnly({ ...from, cases: from.cases.filter((item) => ids.has(item.id)), title: `${title}: ` });
    });
  }
  for (const link of all("[data-filter]")) link.addEventListener("click", () => showOnly(whole, JSON.parse(link.dataset.filter)));
  for (const field of [search, ...selects]) field.addEventListener("input", () => show());
  one("#more").addEventListener("click", () => show(one("#found").children.length + PAGE));
  show();
}

for (const button of all("[data-shows]")) {
  button.addEventListener("click", () => {
    press(all("[data-shows]"), button);
    for (const part of all("[data-split]")) part.hidden = part.dataset.split !== button.dataset.shows;
  });
}
for (const link of all("a[href^='#round-']")) link.addEventListener("click", () => (one(link.hash).open = true));
if (one("#transcripts")) setUpCases();
