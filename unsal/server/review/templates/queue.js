// The list of photos. Only the visible rows have elements, so its cost does not grow with the number of photos.

import { getPhotoUrl } from "./api.js";
import { createElement, getElement } from "./dom.js";

const ROW_HEIGHT = 56; // as in review.css
const DECISION_TITLES = {
  accepted: "Accepted",
  edited: "Edited",
  empty: "No object",
  rejected: "Rejected",
  imported: "Imported",
  file: "Edited file",
  unsaved: "Unsaved edits",
};
const FILTERS = {
  all: () => true,
  undecided: ({ decision }) => !decision,
  corrected: ({ decision }) => decision && decision !== "rejected",
  rejected: ({ decision }) => decision === "rejected",
};

export function showDecision(badge, decision) {
  badge.textContent = DECISION_TITLES[decision] ?? "";
  badge.dataset.decision = decision;
}

export const describeConfidence = ({ confidence }) => (confidence === null ? "" : `conf. ${confidence.toFixed(2)}`);

export class Queue {
  photos = []; // {digest, name, confidence, decision}, in the server's order
  selected = null;
  #listed = []; // those that matched the filters when these last changed, so that a decision moves no row
  #rows = new Map();
  #scroller = getElement("queue-scroller");
  #onSelect;

  constructor(onSelect) {
    this.#onSelect = onSelect;
    this.#scroller.onscroll = () => this.#renderRows();
    new ResizeObserver(() => this.#renderRows()).observe(this.#scroller);
    getElement("search").oninput = getElement("filter").onchange = () => this.#applyFilters();
    getElement("search").onkeydown = ({ key, target }) => {
      if (key === "Enter" && this.#listed.length) onSelect(this.#listed[0]);
      if (key === "Enter" || key === "Escape") target.blur();
    };
  }

  setPhotos(photos) {
    this.photos = photos;
    this.#applyFilters();
  }

  selectPhoto(photo) {
    this.selected = photo;
    const top = this.#listed.indexOf(photo) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#scroller;
    this.#scroller.scrollTop = Math.min(Math.max(scrollTop, top + 3 * ROW_HEIGHT - clientHeight), top - ROW_HEIGHT);
    this.render();
  }

  /** Return the listed photo `offset` rows from the selected one. */
  getNeighbour(offset) {
    return this.#listed[this.#listed.indexOf(this.selected) + offset];
  }

  /** Return the first undecided photo after `photo`, wrapping around. After a decided photo, it is simply the next. */
  findNext(photo) {
    const index = this.#listed.indexOf(photo);
    const isCandidate = (other) => other !== photo && !other.decision;
    const following = this.#listed.find(
      (other, otherIndex) => otherIndex > index && (photo.decision || isCandidate(other)),
    );
    return following ?? this.#listed.find(isCandidate);
  }

  render() {
    const decidedCount = this.photos.filter(({ decision }) => decision).length;
    const [decided, total] = [decidedCount, this.photos.length].map((count) => count.toLocaleString("en-GB"));
    Object.assign(getElement("decided-bar"), { max: this.photos.length, value: decidedCount });
    getElement("decided-count").textContent = `${decided} of ${total} decided`;
    this.#renderRows();
  }

  #applyFilters() {
    const normalise = (text) => text.normalize().toLowerCase();
    const [query, matchesFilter] = [normalise(getElement("search").value), FILTERS[getElement("filter").value]];
    this.#listed = this.photos.filter((photo) => matchesFilter(photo) && normalise(photo.name).includes(query));
    getElement("queue-rows").style.height = `${this.#listed.length * ROW_HEIGHT}px`;
    this.selectPhoto(this.selected);
  }

  #renderRows() {
    const first = Math.floor(this.#scroller.scrollTop / ROW_HEIGHT);
    const visible = this.#listed.slice(first, first + Math.ceil(this.#scroller.clientHeight / ROW_HEIGHT) + 1);
    for (const [photo, row] of this.#rows) {
      if (visible.includes(photo)) continue;
      row.firstChild.src = ""; // cancels a thumbnail that has scrolled past
      row.remove();
      this.#rows.delete(photo);
    }
    visible.forEach((photo, index) => {
      const row = this.#rows.get(photo) ?? this.#addRow(photo);
      row.style.top = `${(first + index) * ROW_HEIGHT}px`;
      row.ariaCurrent = photo === this.selected;
      showDecision(row.lastChild, photo.decision);
    });
  }

  #addRow(photo) {
    const row = createElement(
      "li",
      { title: photo.name, onclick: () => this.#onSelect(photo) },
      createElement("img", { alt: "", loading: "lazy", fetchPriority: "low", src: getPhotoUrl(photo, "thumbnail") }),
      createElement("bdi", {}, photo.name),
      createElement("small", {}, describeConfidence(photo)),
      createElement("span", { className: "badge" }),
    );
    this.#rows.set(photo, row);
    return getElement("queue-rows").appendChild(row);
  }
}
