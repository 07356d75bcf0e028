// Helpers for elements, images and canvases. Text is always set as text, never as HTML.

export const getElement = (id) => document.getElementById(id);

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const createContext = (width, height) => createElement("canvas", { width, height }).getContext("2d");

export async function loadImage(url) {
  const image = createElement("img", { src: url });
  await image.decode();
  return image;
}

/** Show `text` in the element, or hide the element if `text` is empty. */
export function showText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

/** Give the canvas's pixels the colour, and keep their opacity. */
export function fillOpaquePixels(context, colour) {
  Object.assign(context, { globalCompositeOperation: "source-in", fillStyle: colour });
  context.fillRect(0, 0, context.canvas.width, context.canvas.height);
}
