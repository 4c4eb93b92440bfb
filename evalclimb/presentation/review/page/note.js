// The box for a comment or a note.

import { $, element, prose } from "./draw.js";
import { draft, dropDraft, keepDraft } from "./drafts.js";

let id;

export const noteText = () => $("note").value.trim();

export function showNote(view) {
  id = view.id;
  $("note").value = draft("note", id) ?? view.note;
  $("note").rows = view.takes_notes ? 3 : 1;
  $("note-title").textContent = view.takes_notes ? "What went wrong? One problem on each line" : "Comment on this one (optional)";
  $("note-keys").hidden = true;
  $("earlier").hidden = !view.problems.length;
  $("problems").replaceChildren(...view.problems.map((problem) => {
    const button = element("button", "", prose(problem));
    button.onclick = () => addLine(problem);
    return button;
  }));
  $("news").hidden = !view.progress;
  $("news").classList.toggle("saturated", view.saturated);
  $("news").replaceChildren(...view.progress.split("`").map((text, at) => (at % 2 ? element("code", "", text) : text)));
}

// Call it once the server has this text. Anything typed since then is still kept.
export function noteSaved(text) {
  if (draft("note", id)?.trim() === text) dropDraft("note", id);
}

// A fail should say why, so the first try without a note only opens the box.
export function asksForNote() {
  if (noteText() || isAskingForNote()) return false;
  $("note-keys").hidden = false;
  $("note").focus();
  return true;
}

export const isAskingForNote = () => !$("note-keys").hidden;

function addLine(text) {
  const lines = noteText().split("\n").filter(Boolean);
  if (!lines.includes(text)) $("note").value = [...lines, text].join("\n");
  keep();
  if (isAskingForNote() && matchMedia("(pointer: fine)").matches) $("note").focus();
}

function keep() {
  keepDraft("note", id, $("note").value);
}

$("note").oninput = keep;
