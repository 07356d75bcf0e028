// A mask with its unsaved edits. A mask is white, and its opacity is the foreground.
// An edit is a region {adds, url}, or a stroke {adds, radius, points} in the mask's pixels.

import { createContext, fillOpaquePixels, loadImage } from "./dom.js";

const COARSE_SIZE = 336;

export class EditableMask {
  edits = [];
  undoneEdits = [];
  #base;
  #context;
  #regions = new WeakMap();

  constructor(base) {
    this.#base = base;
    this.width = base.naturalWidth;
    this.height = base.naturalHeight;
    this.#context = createContext(this.width, this.height);
    this.canvas = this.#context.canvas;
    this.redraw();
  }

  async addEdit(edit) {
    if (edit.url) this.#regions.set(edit, await loadImage(edit.url));
    this.edits.push(edit);
    this.undoneEdits = [];
    this.#drawEdit(edit);
  }

  /** Draw the part of `stroke` that its last point adds, before `addEdit` has the whole stroke. */
  previewStroke(stroke) {
    this.#drawEdit({ ...stroke, points: stroke.points.slice(-2) });
  }

  undoEdit() {
    this.undoneEdits.push(...this.edits.splice(-1));
    this.redraw();
  }

  redoEdit() {
    this.edits.push(...this.undoneEdits.splice(-1));
    this.redraw();
  }

  containsPoint({ x, y }) {
    const probe = createContext(1, 1); // reading the large canvas would move it off the GPU
    probe.drawImage(this.canvas, -Math.floor(x), -Math.floor(y));
    return probe.getImageData(0, 0, 1, 1).data[3] > 127;
  }

  /** Return the mask as a small square PNG, in base64. */
  encodeCoarseMask() {
    const context = createContext(COARSE_SIZE, COARSE_SIZE);
    context.drawImage(this.canvas, 0, 0, COARSE_SIZE, COARSE_SIZE);
    return encodePng(context);
  }

  /** Return a PNG in base64 that is white where edits add, black where they remove, and else transparent. */
  encodeEditLayer() {
    if (!this.edits.length) return "";
    const [layer, shape] = [createContext(this.width, this.height), createContext(this.width, this.height)];
    for (const edit of this.edits) {
      shape.reset();
      this.#drawShape(shape, edit);
      fillOpaquePixels(shape, edit.adds ? "#fff" : "#000");
      layer.drawImage(shape.canvas, 0, 0);
    }
    return encodePng(layer);
  }

  redraw() {
    this.#context.globalCompositeOperation = "copy";
    this.#context.drawImage(this.#base, 0, 0);
    for (const edit of this.edits) this.#drawEdit(edit);
  }

  #drawEdit(edit) {
    this.#context.globalCompositeOperation = edit.adds ? "source-over" : "destination-out";
    this.#drawShape(this.#context, edit);
  }

  #drawShape(context, edit) {
    if (edit.url) return context.drawImage(this.#regions.get(edit), 0, 0, this.width, this.height);
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 2 * edit.radius, lineCap: "round", lineJoin: "round" });
    context.beginPath();
    context.moveTo(edit.points[0].x + 0.01, edit.points[0].y); // a line of length 0 would draw no dot
    for (const { x, y } of edit.points) context.lineTo(x, y);
    context.stroke();
  }
}

const encodePng = (context) => context.canvas.toDataURL().split(",")[1];
