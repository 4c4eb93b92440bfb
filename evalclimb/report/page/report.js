// Cases' text reaches the page only through textContent.
const FIRST_PAGE = 12;
const PAGE = 100;
const MARKS = { fixed: "kept", passing: "kept", pass: "kept", broken: "reverted", failing: "reverted", fail: "reverted" };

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

function turn([who, text], className = "turn") {
  const body = element("div", text ? "text" : "quiet", text || "(empty)");
  body.dir = "auto";
  return element("div", className, element("small", "", who), body);
}

function outcome([verdict, count, turns, notes], trials) {
  const title = marked(verdict, trials > 1 ? `${verdict}, ${count} of ${trials} trials` : verdict);
  const said = [...turns.map((each) => turn(each)), ...notes.map((note) => turn(note, "turn reason"))];
  return element("div", "outcome", title, ...said);
}

function transcript(item, names) {
  const sides = item.sides.map((outcomes, place) => {
    const trials = outcomes.reduce((sum, [, count]) => sum + count, 0);
    const shown = trials ? outcomes.map((each) => outcome(each, trials)) : [element("p", "quiet", "Not run.")];
    return element("div", "", names.length > 1 ? element("h4", "", names[place]) : "", ...shown);
  });
  return element(
    "div",
    "opened",
    ...item.turns.map((each) => turn(each)),
    item.expected === null ? "" : turn(["expected", item.expected]),
    element("div", "pair", ...sides),
    element("p", "quiet", [item.id, ...item.tags].join(" · ")),
  );
}

function row(item, names, open) {
  const input = element("span", "subject", item.turns.at(-1)[1].slice(0, 300));
  const made = element("details", "", element("summary", "case", marked(item.status), input, element("small", "", item.split)));
  made.addEventListener("toggle", () => made.append(transcript(item, names)), { once: true });
  made.open = open;
  return made;
}

function searchable(item) {
  const turns = [...item.turns, ...item.sides.flat().flatMap(([, , said, notes]) => [...said, ...notes])];
  const texts = [item.id, item.split, item.expected, ...item.tags, ...turns.map(([, text]) => text)];
  return texts.join("\n").toLowerCase();
}

function setUpCases() {
  const cases = JSON.parse(one("#transcripts").textContent);
  const names = one("#cases").dataset.sides.split(",");
  const statuses = all("[data-status]");
  let filter = { keeps: () => true, title: "" };

  function show(most = FIRST_PAGE) {
    const words = one("#search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = cases.filter(
      (item) => filter.keeps(item) && words.every((word) => (item.text ??= searchable(item)).includes(word)),
    );
    const list = one("#found");
    if (most === FIRST_PAGE) list.replaceChildren();
    list.append(...found.slice(list.children.length, most).map((item) => row(item, names, found.length === 1)));
    list.hidden = !found.length;
    const count = `${list.children.length.toLocaleString("en")} of ${found.length.toLocaleString("en")} shown.`;
    one("#count").textContent = filter.title + (found.length ? count : "No case matches.");
    one("#more").hidden = found.length <= most;
  }

  for (const button of statuses) {
    button.addEventListener("click", () => {
      const { status } = button.dataset;
      filter = { keeps: (item) => !status || item.status === status, title: "" };
      press(statuses, button);
      show();
    });
  }
  for (const link of all("[data-cases]")) {
    link.addEventListener("click", () => {
      const ids = new Set(link.dataset.cases.split(" "));
      filter = { keeps: (item) => ids.has(item.id), title: `${link.dataset.title}: ` };
      one("#search").value = "";
      press(statuses, null);
      show();
    });
  }
  one("#search").addEventListener("input", () => show());
  one("#more").addEventListener("click", () => show(one("#found").children.length + PAGE));
  show();
}

for (const button of all("[data-shows]")) {
  button.addEventListener("click", () => {
    press(all("[data-shows]"), button);
    for (const part of all("[data-split]")) part.hidden = part.dataset.split !== button.dataset.shows;
  });
}
if (one("#transcripts")) setUpCases();
