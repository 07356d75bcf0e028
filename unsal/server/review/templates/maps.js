// The panel of a photo's noisy maps and rounds. A selected map is shown in the viewer.

import { requestJson } from "./api.js";
import { createElement, getElement, showText, sleep } from "./dom.js";

const LOAD_DELAY_MILLISECONDS = 150; // so that skipping through photos reads no maps

export class MapPanel {
  #viewer;
  #panel = getElement("maps");
  #buttons = [];
  #selected = null;
  #photo = null;

  constructor(viewer) {
    this.#viewer = viewer;
  }

  async showMaps(photo, aspectRatio) {
    this.#photo = photo;
    this.selectMap(null);
    this.#panel.inert = true;
    await sleep(LOAD_DELAY_MILLISECONDS);
    const maps = this.#photo === photo && (await requestJson(`photos/${photo.digest}/maps`).catch(() => []));
    if (this.#photo !== photo) return;
    const sections = [...Map.groupBy(maps, ({ group }) => group)].map(([group, members]) => {
      const row = createElement("div", {}, ...members.map((map) => this.#createButton(map)));
      return createElement("section", {}, createElement("h2", {}, group), row);
    });
    this.#panel.style.setProperty("--aspect-ratio", aspectRatio);
    this.#panel.replaceChildren(...sections);
    this.#panel.inert = false;
    this.#buttons = [...this.#panel.querySelectorAll("button")];
  }

  /** Show the map of `button`, or with null the photo and its mask. */
  selectMap(button) {
    this.#selected = button;
    for (const other of this.#buttons) other.ariaPressed = other === button;
    showText("map-title", button?.title);
    this.#viewer.map = button?.firstChild;
    this.#viewer.requestDraw();
  }

  /** Select the map `offset` after the selected one. The photo lies between the last map and the first. */
  stepMap(offset) {
    const cycle = [null, ...(this.#panel.inert ? [] : this.#buttons)];
    this.selectMap(cycle.at((cycle.indexOf(this.#selected) + offset) % cycle.length));
    this.#selected?.scrollIntoView({ block: "nearest" });
  }

  #createButton({ group, title, url }) {
    const button = createElement(
      "button",
      { title: `${group}: ${title}` },
      createElement("img", { src: url, alt: "" }),
      title,
    );
    button.onclick = () => this.selectMap(button === this.#selected ? null : button);
    return button;
  }
}
