// Turns the pointers and the keyboard's cursor into pans, zooms, clicks and strokes.

import { getElement } from "./dom.js";

const DRAG_THRESHOLD = 5; // CSS pixels; a shorter drag is a click
const REGION_CURSOR_RADIUS = 9;
const MIDDLE_BUTTON = 1;
const RIGHT_BUTTON = 2;

const measureDistance = (first, second) => Math.hypot(first.x - second.x, first.y - second.y);

export class Tools {
  tool = "region";
  #viewer;
  #handlers;
  #pointers = new Map(); // the position of each pressed pointer
  #gesture = null; // {mask, start, removes}, and with a brush its stroke
  #cursor = null;

  /** `handlers` are onClick(point, removes) and onStroke(stroke), in the mask's pixels. */
  constructor(viewer, handlers) {
    this.#viewer = viewer;
    this.#handlers = handlers;
    const { canvas } = viewer;
    const getPosition = (event) => ({ x: event.offsetX, y: event.offsetY });
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, getPosition(event));
      if (this.#pointers.size > 1) this.#cancelGesture();
      else if (!event.shiftKey && event.button !== MIDDLE_BUTTON)
        this.press(getPosition(event), event.button === RIGHT_BUTTON);
    };
    canvas.onpointermove = (event) => this.#movePointer(event.pointerId, getPosition(event));
    canvas.onpointerup = (event) => this.#pointers.delete(event.pointerId) && this.release();
    canvas.onpointercancel = (event) => this.#pointers.delete(event.pointerId) && this.#cancelGesture();
    canvas.onpointerleave = () => this.#setCursor(null);
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onwheel = (event) => {
      event.preventDefault();
      viewer.zoomAt(getPosition(event), Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 400))); // Ctrl: a touchpad's pinch
    };
    getElement("brush-radius").oninput = () => this.#setCursor(this.cursor);
  }

  get cursor() {
    return this.#cursor ?? this.#viewer.centre;
  }

  get #radius() {
    return this.tool === "region" ? REGION_CURSOR_RADIUS : getElement("brush-radius").valueAsNumber;
  }

  selectTool(tool) {
    this.tool = tool;
    getElement("brush-radius").disabled = tool === "region";
    this.#setCursor(this.#cursor);
  }

  resizeBrush(stepCount) {
    getElement("brush-radius").stepUp(stepCount);
    this.#setCursor(this.cursor);
  }

  /** Move the cursor, and pan by whatever would take it out of the viewer. */
  moveCursor(x, y) {
    const target = { x: this.cursor.x + x, y: this.cursor.y + y };
    const limit = (axis) => Math.min(Math.max(target[axis], 0), this.#viewer.size[axis]);
    this.#setCursor({ x: limit("x"), y: limit("y") });
    if (measureDistance(target, this.cursor)) this.#viewer.panBy(this.cursor.x - target.x, this.cursor.y - target.y);
    if (this.#gesture?.stroke) this.#extendStroke();
  }

  press(position = this.cursor, removes = false) {
    const { mask, scale } = this.#viewer;
    if (!mask) return;
    this.#setCursor(position);
    this.#gesture = { mask, start: position, removes };
    if (this.tool === "region") return;
    this.#gesture.stroke = { adds: this.tool === "brush" && !removes, radius: this.#radius / scale, points: [] };
    this.#extendStroke();
  }

  release() {
    const gesture = this.#gesture;
    this.#cancelGesture();
    if (!gesture || gesture.mask !== this.#viewer.mask) return;
    if (gesture.stroke) this.#handlers.onStroke(gesture.stroke);
    else this.#handlers.onClick(this.#viewer.convertToPoint(gesture.start), gesture.removes);
  }

  #cancelGesture() {
    if (this.#gesture?.stroke) this.#gesture.mask.redraw();
    this.#gesture = null;
    this.#viewer.requestDraw();
  }

  #extendStroke() {
    const { mask, stroke } = this.#gesture;
    stroke.points.push(this.#viewer.convertToPoint(this.cursor));
    mask.previewStroke(stroke);
    this.#viewer.requestDraw();
  }

  #movePointer(pointerId, position) {
    this.#setCursor(position);
    const previous = this.#pointers.get(pointerId);
    if (!previous) return;
    if (this.#gesture?.stroke) return this.#extendStroke();
    if (this.#gesture && measureDistance(position, this.#gesture.start) < DRAG_THRESHOLD) return;
    this.#gesture = null;
    this.#pointers.set(pointerId, position);
    const other = [...this.#pointers.values()].find((item) => item !== position);
    const { size } = this.#pointers;
    this.#viewer.panBy((position.x - previous.x) / size, (position.y - previous.y) / size);
    if (!other) return;
    const centre = { x: (position.x + other.x) / 2, y: (position.y + other.y) / 2 };
    this.#viewer.zoomAt(centre, measureDistance(position, other) / Math.max(1, measureDistance(previous, other)));
  }

  #setCursor(position) {
    this.#cursor = position;
    const element = getElement("cursor");
    const diameter = `${2 * this.#radius}px`;
    element.hidden = !position;
    Object.assign(element.style, {
      left: `${position?.x}px`,
      top: `${position?.y}px`,
      width: diameter,
      height: diameter,
    });
  }
}
