// What a reviewer has typed or chosen stays in the browser until the server has it.

let owner;

export function openDrafts(...names) {
  owner = names;
}

const key = (field, id) => JSON.stringify([...owner, field, id]);

export const draft = (field, id) => JSON.parse(localStorage.getItem(key(field, id)));
export const keepDraft = (field, id, value) => localStorage.setItem(key(field, id), JSON.stringify(value));
export const dropDraft = (field, id) => localStorage.removeItem(key(field, id));
