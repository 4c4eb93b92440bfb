// Turns a question into elements. Text only ever enters as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child !== null));
  return made;
}

// Numbers stay as they were written: a long order number has more digits than a float.
export const parse = (json) => JSON.parse(json, (_, value, at) => (typeof value === "number" ? at?.source ?? value : value));

// Each paragraph has its own direction, since one message may mix scripts.
export function prose(text) {
  if (!text.trim()) return element("div", "quiet", "(empty)");
  const paragraphs = text.split(/\r\n|[\r\n]/).map((line) => Object.assign(element("div", "", line), { dir: "auto" }));
  return element("div", "text", ...paragraphs);
}

function fold(summary, open, ...children) {
  const made = element("details", "fold", element("summary", "", summary), ...children);
  made.open = open;
  return made;
}

const LONG = 400;

// JSON as a person would jot it down: a name and its value on each line.
function facts(value) {
  if (value === null || (typeof value === "object" && !Object.keys(value).length)) return element("div", "quiet", "(nothing)");
  if (typeof value !== "object") return prose(String(value));
  if (Array.isArray(value)) return element("ul", "", ...value.map((item) => element("li", "", facts(item))));
  const line = ([name, item]) => {
    const nested = item !== null && typeof item === "object" && Object.keys(item).length;
    return element("div", nested ? "nested" : "", element("dt", "", name.replaceAll("_", " ")), element("dd", "", facts(item)));
  };
  return element("dl", "", ...Object.entries(value).map(line));
}

function result(text) {
  if (text === null) return element("div", "quiet", "(nothing was recorded)");
  try {
    return facts(parse(text));
  } catch {
    return prose(text);
  }
}

function toolCall(call) {
  const title = element("span", "", "Used the tool ", element("code", "", call.name));
  if (call.is_error) title.append(element("span", "tag failed", "failed"));
  const made = fold(
    title,
    JSON.stringify(call.arguments).length + (call.result ?? "").length < LONG,
    element("h3", "", "Asked"), facts(call.arguments),
    element("h3", "", "Got back"), result(call.result),
  );
  made.classList.add("tool");
  return made;
}

function attachment({ name, sha256, pages }) {
  if (!sha256) return element("div", "quiet", "(an attachment that was left out)");
  const page = (_, number) => {
    const src = `picture/${sha256}/${number}`;
    const picture = Object.assign(element("img"), { loading: "lazy", src, alt: `${name}, page ${number + 1}` });
    return Object.assign(element("a", "", picture), { href: src, target: "_blank", title: "Open at full size" });
  };
  const [first, ...others] = Array.from({ length: Number(pages) }, page);
  const more = others.length ? fold(`The other pages (${others.length})`, false, ...others) : null;
  return element("figure", "attachment", first, more, element("figcaption", "quiet", name));
}

function message({ role, text, tool_calls: calls = [], attachments = [] }, label) {
  if (!text && calls.length) return element("div", "steps", ...calls.map(toolCall));
  return element(
    "article", `message ${role}`,
    element("h3", "", label ?? (role === "user" ? "User" : "Assistant")),
    text || !attachments.length ? prose(text) : null, ...attachments.map(attachment), ...calls.map(toolCall),
  );
}

const messages = (turns) => turns.map((turn) => message(turn));

function passages(context) {
  const quotes = context.map((text) => element("blockquote", "", prose(text)));
  return quotes.length ? [fold(`Passages that the assistant was given (${quotes.length})`, true, ...quotes)] : [];
}

const changes = (diff) => (diff ? fold("What it changed in the files", true, element("pre", "", diff)) : null);

function reply(view) {
  if (view.whole) return element("section", "", ...messages(view.reply));
  const isTalk = view.reply.some((turn) => turn.role === "user");
  const title = view.output
    ? (isTalk ? "The rest of the conversation, to judge" : "The reply to judge")
    : "What was answered at the time (it may be wrong)";
  return element("section", view.output ? "judged" : "logged", element("h2", "", title), ...messages(view.reply), changes(view.diff));
}

function side({ reply: turns, context, diff }, index) {
  return element("section", "judged", element("h2", "", `Answer ${"AB"[index]}`), ...passages(context), ...messages(turns), changes(diff));
}

export function conversation(view) {
  const earlier = messages(view.conversation.slice(0, -1));
  const scenario = () => message({ role: "user", text: view.scenario }, "What the simulated user wants");
  const asked = view.conversation.at(-1);
  const isSpoken = asked.text || asked.attachments;
  const input = isSpoken ? message(asked) : scenario();
  input.id = "input";
  input.classList.toggle("asked", !view.whole);
  const parts = earlier.length && !view.whole
    ? [element("h2", "", "Earlier in the conversation"), ...earlier, element("h2", "", "The message to answer"), input]
    : [...earlier, input];
  for (const text of view.follow_ups) parts.push(message({ role: "user", text }, "User, after the next reply"));
  if (isSpoken && view.scenario) parts.push(scenario());
  for (const [name, text] of Object.entries(view.fixtures)) {
    parts.push(fold(`File: ${name}`, false, element("pre", "", text)));
  }
  parts.push(...passages(view.context));
  if (view.reply.length) parts.push(reply(view));
  if (view.sides?.length) parts.push(element("div", "sides", ...view.sides.map(side)));
  if (view.later_turns.length) parts.push(fold("How the conversation went on", true, ...messages(view.later_turns)));
  return parts;
}

export function reference(view) {
  const answers = [view.expected, ...view.also_accepted].filter((text) => text !== null);
  if (view.expects_refusal) answers.unshift("The assistant should decline.");
  if (!answers.length) return [];
  const title = view.output ? "The answer on file" : "Proposed answer";
  const shown = answers.map((text, index) => prose(index ? `or: ${text}` : text));
  return [element("div", "reference", element("h3", "", title), ...shown)];
}
