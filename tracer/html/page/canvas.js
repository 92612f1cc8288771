// A canvas that fills its box, is sharp on any screen, and takes its colours from the style sheet.

import { element } from "#dom";

export const FONT = "11px system-ui, sans-serif";

/** @type {Map<string, string>} */
const colors = new Map();
/** @type {Set<Surface>} */
const surfaces = new Set();

/** @param {string} name A variable of the style sheet, which holds `#rrggbb`. */
export function color(name) {
  let found = colors.get(name);
  if (!found) {
    const style = getComputedStyle(document.documentElement);
    found = style.getPropertyValue(`--${name}`).trim();
    colors.set(name, found);
  }
  return found;
}

export function repaintInNewColors() {
  colors.clear();
  for (const surface of surfaces) surface.redraw();
}

export class Surface {
  canvas = element("canvas");
  pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
  width = 0;
  height = 0;
  #isDue = false;
  #spacer = element("div");

  /**
   * @param {HTMLElement} box It scrolls, while the canvas stays in place.
   * @param {() => void} draw
   */
  constructor(box, draw) {
    this.box = box;
    this.draw = draw;
    this.#spacer.append(this.canvas);
    box.append(this.#spacer);
    box.addEventListener("scroll", () => this.redraw());
    new ResizeObserver(() => this.redraw()).observe(box);
    surfaces.add(this);
  }

  /** @param {number} height Of all that can be scrolled through. */
  setContentHeight(height) {
    this.#spacer.style.height = `${height}px`;
  }

  /**
   * Scrolls as little as it takes to show the content from `top` to `bottom`.
   * @param {number} top
   * @param {number} bottom
   */
  reveal(top, bottom) {
    const { box } = this;
    const least = bottom - box.clientHeight;
    box.scrollTop = Math.min(Math.max(box.scrollTop, least), top);
  }

  redraw() {
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.#paint();
    });
  }

  #paint() {
    const { box, canvas, pen } = this;
    [this.width, this.height] = [box.clientWidth, box.clientHeight];
    if (this.width === 0 || this.height === 0) return;
    const width = Math.round(this.width * devicePixelRatio);
    const height = Math.round(this.height * devicePixelRatio);
    if (canvas.width !== width || canvas.height !== height) {
      [canvas.width, canvas.height] = [width, height];
      canvas.style.width = `${this.width}px`;
      canvas.style.height = `${this.height}px`;
    }
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.font = FONT;
    pen.textBaseline = "middle";
    this.fill("paper", 0, 0, this.width, this.height);
    this.draw();
  }

  /**
   * @param {string} name A colour.
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {number} height
   */
  fill(name, x, y, width, height, opacity = 1) {
    const { pen } = this;
    pen.globalAlpha = opacity;
    pen.fillStyle = color(name);
    pen.fillRect(x, y, width, height);
    pen.globalAlpha = 1;
  }

  /**
   * @param {number} x
   * @param {number} y
   * @param {number} width
   * @param {number} height
   */
  outline(x, y, width, height) {
    this.pen.strokeStyle = color("ink");
    this.pen.lineWidth = 2;
    this.pen.strokeRect(x, y, width, height);
  }

  /**
   * Writes as much of `text` as fits in `room` pixels.
   * @param {string} name A colour.
   * @param {string} text
   * @param {number} x
   * @param {number} y
   * @param {number} room
   */
  write(name, text, x, y, room) {
    let shown = text.slice(0, Math.max(room / 3, 0));
    const width = this.pen.measureText(shown).width;
    if (width > room || shown !== text) {
      const fitting = Math.floor(shown.length * Math.min(room / width, 1)) - 2;
      if (!(fitting >= 2)) return;
      shown = `${shown.slice(0, fitting)}…`;
    }
    this.pen.fillStyle = color(name);
    this.pen.fillText(shown, x, y, room);
  }
}

/** A layer that is filled pixel by pixel, which is far faster than a rectangle for each event. */
export class Pixels {
  #canvas = element("canvas");
  #image = new ImageData(1, 1);
  #words = new Uint32Array(1);
  /** @type {Map<string, number>} */
  #colors = new Map();

  /**
   * @param {number} width
   * @param {number} height
   */
  clear(width, height) {
    if (this.#image.width !== width || this.#image.height !== height) {
      [this.#canvas.width, this.#canvas.height] = [width, height];
      this.#image = new ImageData(width, height);
      this.#words = new Uint32Array(this.#image.data.buffer);
    }
    this.#words.fill(0);
    this.#colors.clear();
  }

  /**
   * Fills whole pixels from `left` and `top` up to `right` and `bottom`.
   * @param {string} name A colour.
   * @param {number} left
   * @param {number} right
   * @param {number} top
   * @param {number} bottom
   */
  fill(name, left, right, top, bottom, opacity = 1) {
    const { width, height } = this.#image;
    let rgb = this.#colors.get(name);
    if (rgb === undefined) {
      // In memory the red byte comes first.
      const bytes = color(name).match(/\w\w/g) ?? [];
      rgb = Number.parseInt(bytes.toReversed().join(""), 16);
      this.#colors.set(name, rgb);
    }
    const word = rgb | ((Math.min(opacity, 1) * 255) << 24);
    const [first, end] = [Math.max(left, 0), Math.min(right, width)];
    if (first >= end) return;
    for (let y = Math.max(top, 0); y < Math.min(bottom, height); y++) {
      if (end - first === 1) this.#words[y * width + first] = word;
      else this.#words.fill(word, y * width + first, y * width + end);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {number} x
   */
  copyTo(pen, x) {
    this.#canvas.getContext("2d")?.putImageData(this.#image, 0, 0);
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.#canvas, x, 0);
  }
}
