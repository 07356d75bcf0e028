// Draws a photo with its mask, or one of its maps, at a zoom and a pan. Positions are {x, y} in CSS pixels.

import { createContext, fillOpaquePixels, getElement } from "./dom.js";

const OVERLAY_COLOUR = "#22d3ee";
const OVERLAY_OPACITY = 0.34;
const OUTLINE_WIDTH = 1.5;
const MARGIN = 12;
const MAX_SCALE = 32; // CSS pixels for each pixel of the mask

export class Viewer extends EventTarget {
  canvas = getElement("canvas");
  view = "overlay";
  image = null;
  mask = null;
  map = null; // an image that is shown instead of the photo and the mask
  scale = 1;
  #origin = { x: 0, y: 0 };
  #isFitted = true;
  #frame = 0;
  #layer = createContext(1, 1);

  constructor() {
    super();
    new ResizeObserver(() => (this.#isFitted ? this.fitPhoto() : this.requestDraw())).observe(this.canvas);
  }

  get size() {
    return { x: this.canvas.clientWidth, y: this.canvas.clientHeight };
  }

  get centre() {
    return { x: this.size.x / 2, y: this.size.y / 2 };
  }

  get #fittedScale() {
    return Math.min((this.size.x - 2 * MARGIN) / this.mask.width, (this.size.y - 2 * MARGIN) / this.mask.height);
  }

  showPhoto(image, mask) {
    Object.assign(this, { image, mask, map: null });
    this.fitPhoto();
  }

  fitPhoto() {
    this.#isFitted = true;
    if (this.mask) {
      const scale = (this.scale = this.#fittedScale);
      this.#origin = {
        x: this.centre.x - (scale * this.mask.width) / 2,
        y: this.centre.y - (scale * this.mask.height) / 2,
      };
    }
    this.requestDraw();
  }

  zoomAt(position, factor) {
    if (!this.mask) return;
    const scale = Math.min(this.scale * factor, Math.max(MAX_SCALE, this.#fittedScale));
    if (scale <= this.#fittedScale) return this.fitPhoto();
    const point = this.convertToPoint(position);
    this.scale = scale;
    this.#origin = { x: position.x - point.x * scale, y: position.y - point.y * scale };
    this.panBy(0, 0);
  }

  /** Move the photo, no further than its edge to the centre. */
  panBy(x, y) {
    if (!this.mask) return;
    const limit = (offset, length, centre) => Math.min(centre, Math.max(centre - length * this.scale, offset));
    this.#origin = {
      x: limit(this.#origin.x + x, this.mask.width, this.centre.x),
      y: limit(this.#origin.y + y, this.mask.height, this.centre.y),
    };
    this.#isFitted = false;
    this.requestDraw();
  }

  /** Return a position in the mask's pixels. */
  convertToPoint({ x, y }) {
    return { x: (x - this.#origin.x) / this.scale, y: (y - this.#origin.y) / this.scale };
  }

  /** Draw in the next frame, and then dispatch "draw". */
  requestDraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
      this.dispatchEvent(new Event("draw"));
    });
  }

  #draw() {
    const context = this.#resetContext(this.canvas.getContext("2d"));
    if (!this.mask) return;
    if (this.map) return this.#drawImage(context, this.map);
    if (this.view === "mask") {
      context.fillRect(...this.#getRectangle());
      return this.#drawImage(context, this.mask.canvas);
    }
    this.#drawImage(context, this.image);
    if (this.view === "overlay") this.#drawOverlay(context);
    if (this.view === "cutout") {
      context.globalCompositeOperation = "destination-in";
      this.#drawImage(context, this.mask.canvas);
      Object.assign(context, { globalCompositeOperation: "destination-over", fillStyle: "#3b4352" });
      context.fillRect(...this.#getRectangle());
    }
  }

  /** The layer is the mask dilated by the outline, from which most of the mask itself is erased. */
  #drawOverlay(context) {
    const layer = this.#resetContext(this.#layer);
    for (const [x, y] of [
      [1, 0],
      [-1, 0],
      [0, 1],
      [0, -1],
    ]) {
      this.#drawImage(layer, this.mask.canvas, x * OUTLINE_WIDTH, y * OUTLINE_WIDTH);
    }
    Object.assign(layer, { globalCompositeOperation: "destination-out", globalAlpha: 1 - OVERLAY_OPACITY });
    this.#drawImage(layer, this.mask.canvas);
    layer.globalAlpha = 1;
    fillOpaquePixels(layer, OVERLAY_COLOUR);
    context.drawImage(layer.canvas, 0, 0);
  }

  #resetContext(context) {
    context.canvas.width = Math.max(1, this.size.x * devicePixelRatio);
    context.canvas.height = Math.max(1, this.size.y * devicePixelRatio);
    return context;
  }

  #drawImage(context, image, x, y) {
    context.drawImage(image, ...this.#getRectangle(x, y));
  }

  /** Return the photo's x, y, width and height in device pixels, after an offset. */
  #getRectangle(x = 0, y = 0) {
    const rectangle = [
      this.#origin.x + x,
      this.#origin.y + y,
      this.mask.width * this.scale,
      this.mask.height * this.scale,
    ];
    return rectangle.map((value) => value * devicePixelRatio);
  }
}
