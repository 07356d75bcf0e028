// Connects the buttons and the keys to the review. A button's `data-key` is its shortcut.

import { getElement } from "./dom.js";
import * as review from "./review.js";
import { Tools } from "./tools.js";
import { followUpdate } from "./update.js";

const { maps, queue, viewer, schedule, scheduleForMask } = review;
const ZOOM_FACTOR = 1.5;
const CURSOR_STEP = 20;
const SMALL_CURSOR_STEP = 3;
const KEY_ALIASES = { "=": "+", ArrowUp: "ArrowLeft", ArrowDown: "ArrowRight" };
const CURSOR_DIRECTIONS = { w: [0, -1], a: [-1, 0], s: [0, 1], d: [1, 0] };

const tools = new Tools(viewer, {
  onClick: (point, removes) => scheduleForMask((state) => review.clickRegion(state, point, removes)),
  onStroke: (stroke) => scheduleForMask(({ mask }) => review.changeMask(() => mask.addEdit(stroke))),
});

/** Make the buttons with `data-<name>` a set of which one is pressed, at first the first. */
function connectChoice(name, onSelect) {
  const buttons = document.querySelectorAll(`[data-${name}]`);
  for (const button of buttons) {
    button.onclick = () => {
      for (const other of buttons) other.ariaPressed = other === button;
      onSelect(button.dataset[name]);
    };
  }
  buttons[0].click();
}

async function runUpdate(starts) {
  try {
    if (starts) await review.waitForSaves();
    if (await followUpdate(starts)) schedule(review.reloadPhotos);
  } catch (error) {
    review.showError(error);
  }
}

function findPhoto() {
  getElement("toggle-queue").ariaExpanded = true;
  getElement("search").focus();
}

connectChoice("tool", (tool) => tools.selectTool(tool));
connectChoice("view", (view) => {
  viewer.view = view;
  maps.selectMap(null);
});
for (const button of document.querySelectorAll("[data-action]")) {
  button.onclick = () => scheduleForMask((state) => review.decide(state, button.dataset.action));
}
for (const [id, onclick] of Object.entries({
  previous: () => schedule(() => review.openPhoto(queue.getNeighbour(-1))),
  next: () => schedule(() => review.openPhoto(queue.getNeighbour(1))),
  undo: () => schedule(review.undo),
  redo: () => scheduleForMask(({ mask }) => review.changeMask(() => mask.redoEdit())),
  revert: () => scheduleForMask(review.revert),
  "zoom-in": () => viewer.zoomAt(tools.cursor, ZOOM_FACTOR),
  "zoom-out": () => viewer.zoomAt(tools.cursor, 1 / ZOOM_FACTOR),
  "zoom-fit": () => viewer.fitPhoto(),
  "show-help": () => getElement("help").showModal(),
  "start-update": () => runUpdate(true),
  "close-update": () => (getElement("update").hidden = true),
  "toggle-queue": ({ target }) => (target.ariaExpanded = target.ariaExpanded !== "true"),
})) {
  getElement(id).onclick = onclick;
}

// A control that the mouse has used does not keep the focus, so Enter and Space stay shortcuts.
document.addEventListener("pointerup", () =>
  setTimeout(() => document.querySelector(":is(button, [type=range]):focus")?.blur()),
);
getElement("filter").addEventListener("change", ({ target }) => target.blur());

const KEY_HANDLERS = {
  " ": (event) => event.repeat || tools.press(),
  "[": () => tools.resizeBrush(-1),
  "]": () => tools.resizeBrush(1),
  "/": findPhoto,
  m: (event) => maps.stepMap(event.shiftKey ? -1 : 1),
  Escape: () => {
    maps.selectMap(null);
    getElement("update").hidden = true;
    document.activeElement.blur();
  },
};

document.addEventListener("keydown", (event) => {
  let key = KEY_ALIASES[event.key] ?? (event.key.length === 1 ? event.key.toLowerCase() : event.key);
  if (key === "z" && event.shiftKey) key = "y";
  const isBrowserShortcut = (event.ctrlKey || event.metaKey) && !event.altKey && key !== "z" && key !== "y";
  const usesControl =
    event.target.matches("input, select") || (event.target.matches("button, summary") && ["Enter", " "].includes(key));
  if (isBrowserShortcut || (event.altKey && event.key.length > 1) || usesControl || getElement("help").open) return;
  const button = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (key in CURSOR_DIRECTIONS) {
    tools.moveCursor(
      ...CURSOR_DIRECTIONS[key].map((sign) => sign * (event.shiftKey ? SMALL_CURSOR_STEP : CURSOR_STEP)),
    );
  } else if (key in KEY_HANDLERS) {
    KEY_HANDLERS[key](event);
  } else if (!button) {
    return;
  } else if (!event.repeat || (key.startsWith("Arrow") && getElement("stage").ariaBusy !== "true")) {
    button.click();
  }
  event.preventDefault();
});
document.addEventListener("keyup", ({ key }) => key === " " && tools.release());

schedule(() => review.loadPhotos(location.hash.slice(1)));
runUpdate(false);
