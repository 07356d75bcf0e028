// The review itself: the open photo, its edits, and the decisions.

import { getPhotoUrl, requestJson } from "./api.js";
import { getElement, loadImage, showText, sleep } from "./dom.js";
import { readDraft, writeDraft } from "./drafts.js";
import { Loader } from "./loader.js";
import { MapPanel } from "./maps.js";
import { EditableMask } from "./mask.js";
import { describeConfidence, Queue, showDecision } from "./queue.js";
import { Viewer } from "./viewer.js";

const STATUS_MILLISECONDS = 2500;
const SAVE_DELAY_MILLISECONDS = 40; // so that the next photo is drawn before the edits are encoded
const CONFLICT_STATUS = 409;

export const viewer = new Viewer();
export const maps = new MapPanel(viewer);
export const queue = new Queue((photo) => {
  getElement("toggle-queue").ariaExpanded = false;
  schedule(() => openPhoto(photo));
});
const loader = new Loader();
const savedDecisions = []; // {photo, previousRevision, revision, edits}, for undo
let current = null; // the loader's state, with `photo` and `mask`
let lastTask = Promise.resolve();
let lastSave = Promise.resolve();
let savingPhoto = null;
let statusTimer;

/** Run `task` after the earlier ones, and show its error. */
export function schedule(task) {
  lastTask = lastTask.then(task).catch(showError).finally(render);
}

/** Schedule `task`, unless by then another mask is open than the one that the user sees now. */
export function scheduleForMask(task) {
  const seen = current;
  schedule(() => seen && seen === current && task(seen));
}

export const showError = (error) => showText("alert", error.message);

function showStatus(text) {
  clearTimeout(statusTimer);
  getElement("status").textContent = text;
  statusTimer = setTimeout(() => getElement("status").replaceChildren(), STATUS_MILLISECONDS);
}

/** Read the list of photos, and open the one with `digest`, or else the first. */
export async function loadPhotos(digest) {
  await lastSave;
  const { workspace, run, photos } = await requestJson("photos");
  Object.assign(getElement("run-name"), { textContent: run, title: workspace });
  queue.setPhotos(photos.map(([digest, name, confidence, decision]) => ({ digest, name, confidence, decision })));
  const photosByDigest = new Map(queue.photos.map((photo) => [photo.digest, photo]));
  for (const decision of savedDecisions) decision.photo = photosByDigest.get(decision.photo.digest) ?? decision.photo;
  await openPhoto(photosByDigest.get(digest) ?? queue.photos[0]);
}

/** Show the results of an update, from the first photo unless the open one has edits. */
export const reloadPhotos = () => loadPhotos(current?.mask.edits.length ? current.photo.digest : null);

export const waitForSaves = () => lastTask.then(() => lastSave);

export async function openPhoto(photo) {
  if (!photo) return;
  if (photo === savingPhoto) await lastSave;
  getElement("stage").ariaBusy = true;
  try {
    const state = await loader.takeState(photo);
    const mask = new EditableMask(state.maskImage);
    for (const edit of readDraft(photo)) await mask.addEdit(edit);
    current = { ...state, photo, mask };
    photo.decision = state.decision;
    showText("photo-error", "");
  } catch (error) {
    current = null;
    showText("photo-error", error.message);
  }
  getElement("stage").ariaBusy = false;
  history.replaceState(null, "", `#${photo.digest}`);
  queue.selectPhoto(photo);
  viewer.showPhoto(current?.image, current?.mask);
  maps.showMaps(photo, current ? current.width / current.height : 1);
  const upcoming = new Set([queue.findNext(photo), queue.getNeighbour(1), queue.getNeighbour(2)]);
  loader.prefetch(
    photo,
    [...upcoming].filter((other) => other && other !== savingPhoto),
  );
}

export async function clickRegion({ photo, mask }, point, removes) {
  const click = { x: point.x / mask.width, y: point.y / mask.height, adds: !removes && !mask.containsPoint(point) };
  if (Math.min(click.x, click.y) < 0 || Math.max(click.x, click.y) > 1) return;
  getElement("stage").ariaBusy = true;
  try {
    const url = await requestJson(`photos/${photo.digest}/region`, { ...click, mask: mask.encodeCoarseMask() });
    await changeMask(() => mask.addEdit({ adds: click.adds, url }));
    showText("alert", "");
  } finally {
    getElement("stage").ariaBusy = false;
  }
}

export async function changeMask(change) {
  await change();
  maps.selectMap(null);
  writeDraft(current.photo, current.mask.edits);
}

/** Save `action` while the next photo opens. If saving fails, the photo opens again with its edits. */
export async function decide({ photo, mask, revision, mask_key }, action) {
  if ((await lastSave) === "failed") return;
  const next = queue.findNext(photo);
  savingPhoto = photo;
  showStatus("Saving…");
  lastSave = sleep(SAVE_DELAY_MILLISECONDS)
    .then(() => (action === "accept" ? mask.encodeEditLayer() : ""))
    .then((edit_layer) => requestJson(`photos/${photo.digest}/decision`, { action, revision, mask_key, edit_layer }))
    .then((saved) => {
      savedDecisions.push({ photo, previousRevision: revision, revision: saved.revision, edits: mask.edits });
      writeDraft(photo, []);
      confirmChange(photo, saved, `Saved ${photo.name}`);
    })
    .catch((error) => {
      showStatus("");
      const advice =
        error.status === CONFLICT_STATUS ? ". This is its new mask, with any edits of yours: decide again." : "";
      showText("alert", `Not saved. ${error.message}${advice}`);
      schedule(() => {
        lastSave = Promise.resolve();
        writeDraft(photo, mask.edits);
        return openPhoto(photo);
      });
      return "failed";
    })
    .finally(() => (savingPhoto = null));
  await openPhoto(next ?? photo);
}

/** Undo the open photo's last edit, or else the last decision. */
export async function undo() {
  if (current?.mask.edits.length) return changeMask(() => current.mask.undoEdit());
  await lastSave;
  if (!savedDecisions.length) return;
  const { photo, previousRevision, revision, edits } = savedDecisions.pop();
  const restored = await restoreRevision(photo, previousRevision, revision, edits);
  const earlier = savedDecisions.findLast((decision) => decision.photo === photo);
  if (earlier?.revision === previousRevision) earlier.revision = restored.revision;
}

/** Discard the edits, and return to the model's mask. */
export async function revert({ photo, mask, revision, decision }) {
  const restored = await restoreRevision(photo, decision ? 0 : revision, revision, []);
  savedDecisions.push({ photo, previousRevision: revision, revision: restored.revision, edits: mask.edits });
}

async function restoreRevision(photo, number, revision, edits) {
  try {
    const restored = await requestJson(`photos/${photo.digest}/restoration`, { number, revision });
    writeDraft(photo, edits);
    confirmChange(photo, restored, `Restored ${photo.name}`);
    return restored;
  } finally {
    loader.prefetch(photo, []);
    await openPhoto(photo);
  }
}

function confirmChange(photo, { decision }, message) {
  photo.decision = decision;
  showText("alert", "");
  showStatus(queue.photos.every((other) => other.decision) ? `${message}. Every photo is decided.` : message);
  queue.render();
  render();
}

function render() {
  const photo = queue.selected;
  const hasEdits = current?.mask.edits.length > 0;
  const details = current ? [`${current.width} × ${current.height}`, describeConfidence(photo)] : [];
  getElement("photo-name").textContent = getElement("photo-name").title = photo?.name ?? "";
  getElement("photo-details").textContent = details.filter(Boolean).join(" · ");
  showDecision(getElement("photo-decision"), hasEdits ? "unsaved" : photo?.decision);
  getElement("accept-title").textContent = hasEdits ? "Save" : "Accept";
  getElement("revert").hidden = !(hasEdits || current?.decision);
  getElement("undo").disabled = !(hasEdits || savedDecisions.length || savingPhoto);
  getElement("redo").disabled = !current?.mask.undoneEdits.length;
  for (const button of document.querySelectorAll("[data-action]")) button.disabled = !current;
}

// Show the zoom, and load the photo's own pixels once the zoom exceeds those of its reduced copy.
viewer.addEventListener("draw", async () => {
  if (!current) return;
  const { photo, mask, width } = current;
  getElement("zoom-fit").textContent = `${Math.round((100 * viewer.scale * mask.width) / width)}%`;
  if (current.hasDetail || width === mask.width || viewer.scale <= 1) return;
  current.hasDetail = true;
  const detail = await loadImage(getPhotoUrl(photo, "detail")).catch(() => null);
  if (!detail || viewer.mask !== mask) return;
  viewer.image = detail;
  viewer.requestDraw();
});
