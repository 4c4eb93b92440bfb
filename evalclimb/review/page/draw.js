// Turns a question into elements. Text only ever enters as text nodes, never as markup.

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter((child) => child !== null));
  return made;
}

function prose(text) {
  const made = text.trim() ? element("div", "text", text) : element("div", "quiet", "(empty)");
  made.dir = "auto";
  return made;
}

function fold(summary, open, ...children) {
  const made = element("details", "fold", element("summary", "", summary), ...children);
  made.open = open;
  return made;
}

const LONG = 600;

function toolCall(call) {
  const given = JSON.stringify(call.arguments ?? {}, null, 2);
  const result = call.result ?? "(nothing was recorded)";
  const title = element("span", "", "Used the tool ", element("code", "", call.name));
  if (call.is_error) title.append(element("span", "tag failed", "failed"));
  return fold(
    title,
    given.length + result.length < LONG,
    element("h3", "", "Asked"), element("pre", "", given),
    element("h3", "", "Got back"), element("pre", "", result),
  );
}

function message({ role, text, tool_calls: calls = [] }, label) {
  return element(
    "article", `message ${role}`,
    element("h3", "", label ?? (role === "user" ? "User" : "Assistant")),
    text || !calls.length ? prose(text) : null,
    ...calls.map(toolCall),
  );
}

export function conversation(view) {
  const earlier = view.conversation.slice(0, -1).map((turn) => message(turn));
  const input = message(view.conversation.at(-1));
  input.id = "input";
  const parts = earlier.length
    ? [element("h2", "", "Earlier in the conversation"), ...earlier, element("h2", "", "The message to answer"), input]
    : [input];
  for (const text of view.follow_ups) parts.push(message({ role: "user", text }, "User, after the next reply"));
  for (const [name, text] of Object.entries(view.fixtures)) {
    parts.push(fold(`File: ${name}`, false, element("pre", "", text)));
  }
  if (view.context.length) {
    const passages = view.context.map((text) => element("blockquote", "", prose(text)));
    parts.push(fold(`Passages that the assistant was given (${passages.length})`, true, ...passages));
  }
  if (view.reply.length) {
    const title = view.output ? "The reply to judge" : "What was answered at the time (it may be wrong)";
    const turns = view.reply.map((turn) => message(turn));
    parts.push(element("div", view.output ? "judged" : "logged", element("h2", "", title), ...turns));
  }
  if (view.later_turns.length) {
    parts.push(fold("How the conversation went on", false, ...view.later_turns.map((turn) => message(turn))));
  }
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

export function optionButton({ key, label, detail, chosen, compact }) {
  const text = element("span", "text", label, detail ? element("small", "", detail) : null);
  const button = element("button", compact ? "option compact" : "option", element("kbd", "", key.toUpperCase()), text);
  button.setAttribute("aria-pressed", Boolean(chosen));
  return button;
}
