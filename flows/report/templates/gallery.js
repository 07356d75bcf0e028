"use strict";
// The DOM holds one page of photos at a time. Names are untrusted text, so they are never parsed as HTML.

const PAGE_SIZE = 40;
const FORMATTERS = {
  confidence: (value) => `confidence ${value.toFixed(3)}`,
  area: (value) => `area ${(100 * value).toFixed(1)}%`,
  agreement: (value) => `agreement ${value.toFixed(2)}`,
  mean_variance: (value) => `variance ${value.toPrecision(2)}`,
};

const getElement = (id) => document.getElementById(id);
const normaliseText = (text) => text.normalize("NFC").toLowerCase();
const collator = new Intl.Collator("en", { numeric: true });
const { folder: stripDirectory, fields, rows } = JSON.parse(getElement("listing").textContent);
const photos = rows.map((row) => Object.fromEntries(fields.map((field, index) => [field, row[index]])));
let matches = [];
let offset = 0;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function renderPhoto(photo) {
  const keys = Object.keys(FORMATTERS).filter((key) => photo[key] !== null);
  const notes = [...keys.map((key) => FORMATTERS[key](photo[key])), photo.split].filter(Boolean);
  const src = `${encodeURIComponent(stripDirectory)}/${photo.file}`;
  return createElement(
    "li",
    {},
    createElement("bdi", { className: "name" }, photo.name),
    createElement("span", { className: "note" }, notes.join(" · ")),
    createElement("div", { className: "strip" }, createElement("img", { src, alt: `Maps of ${photo.name}` })),
  );
}

function showPage(newOffset) {
  offset = newOffset;
  const page = matches.slice(offset, offset + PAGE_SIZE);
  const [first, last, total] = [offset + 1, offset + page.length, matches.length].map((n) => n.toLocaleString("en"));
  getElement("photos").replaceChildren(...page.map(renderPhoto));
  getElement("count").textContent = page.length ? `${first}–${last} of ${total}` : "No photo has such a name";
  getElement("previous").disabled = offset === 0;
  getElement("next").disabled = offset + PAGE_SIZE >= matches.length;
}

function filterPhotos() {
  const query = normaliseText(getElement("search").value.trim());
  matches = photos.filter((photo) => normaliseText(photo.name).includes(query));
  showPage(0);
}

function sortPhotos() {
  const [key, direction] = getElement("order").value.split(" ");
  const compareNames = (a, b) => collator.compare(a.name, b.name);
  const compareNullsLast = (a, b) => (a[key] === null) - (b[key] === null) || direction * (a[key] - b[key]);
  photos.sort(key === "name" ? compareNames : compareNullsLast);
  filterPhotos();
}

function changePage(step) {
  showPage(offset + step * PAGE_SIZE);
  getElement("gallery").scrollIntoView();
}

getElement("search").addEventListener("input", filterPhotos);
getElement("order").addEventListener("change", sortPhotos);
getElement("previous").addEventListener("click", () => changePage(-1));
getElement("next").addEventListener("click", () => changePage(1));
sortPhotos();
