// Unsaved edits by photo digest, in the browser's storage, so that they outlive a reload or the server.

const getKey = (photo) => `unsal-draft-${photo.digest}`;

export const readDraft = (photo) => JSON.parse(localStorage.getItem(getKey(photo)) ?? "[]");

export function writeDraft(photo, edits) {
  if (edits.length) localStorage.setItem(getKey(photo), JSON.stringify(edits));
  else localStorage.removeItem(getKey(photo));
}
