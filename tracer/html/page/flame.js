// The flame graph, drawn from the top down so that it starts where the reader does.

import { Surface } from "#canvas";
import { announce, clamp, element, onKeys, showTip } from "#dom";
import { percent } from "#words";

/** @import { Box, CallTree, Profile } from "#profile" */
/** @import { Store } from "#state" */

const LINE = 17;
/** A box of fewer pixels is not drawn. */
const NARROWEST = 0.5;

/** The colour of each kind of code. Others are languages that a runtime runs. */
const COLORS = new Map([
  ["", "plain-code"],
  ["Native", "native-code"],
  ["Kernel", "kernel-code"],
  ["JIT", "jit-code"],
]);

/** @param {string} kind */
export const codeColor = (kind) => COLORS.get(kind) ?? "language-code";

export class FlameGraph {
  box = element("div", "flame");
  /** @type {{tree: CallTree, profile: Profile, widest: Box} | undefined} */
  #shown;
  /** @type {Box[][]} The boxes that are wide enough to see, by their depth. */
  #levels = [];
  /** @type {Box | undefined} */
  #cursor;

  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    this.box.tabIndex = 0;
    this.box.role = "application";
    this.box.ariaLabel = "Flame graph. Arrow keys move, and Enter zooms.";
    this.surface = new Surface(this.box, () => this.#draw());
    const { canvas } = this.surface;
    canvas.addEventListener("mousemove", (event) =>
      showTip(event, this.#describe(this.#boxAt(event))),
    );
    canvas.addEventListener("mouseleave", (event) => showTip(event, []));
    canvas.addEventListener("click", (event) => this.#zoom(this.#boxAt(event)));
    onKeys(this.box, {
      ArrowUp: () => this.#moveTo(this.#cursor?.parent),
      ArrowDown: () => this.#moveTo(this.#cursor?.sorted()[0]),
      ArrowLeft: () => this.#moveAlong(-1),
      ArrowRight: () => this.#moveAlong(1),
      Enter: () => this.#zoom(this.#cursor),
      Backspace: () => this.#zoom(this.#shown?.tree.root),
    });
    for (const type of ["focus", "blur"]) {
      this.box.addEventListener(type, () => this.surface.redraw());
    }
  }

  /**
   * @param {CallTree} tree
   * @param {Profile} profile
   */
  show(tree, profile) {
    let widest = tree.root;
    for (const key of this.store.state.path) {
      const child = widest.children.get(key);
      if (!child?.total) break;
      widest = child;
    }
    this.#shown = { tree, profile, widest };
    this.#cursor = widest;
    this.surface.redraw();
  }

  /**
   * @param {Box} box
   * @param {Box} widest
   */
  #edges(box, widest) {
    const { width } = this.surface;
    const x = (/** @type {number} */ weight) =>
      clamp(((weight - widest.offset) / widest.total) * width, 0, width);
    return [x(box.offset), x(box.offset + box.total)];
  }

  #draw() {
    if (!this.#shown) return;
    const { tree, widest } = this.#shown;
    const { surface } = this;
    this.#levels = [];
    for (let level = [tree.root]; level.length; ) {
      this.#levels.push(level);
      level = level
        .flatMap((box) => box.sorted())
        .filter((box) => {
          const [left, right] = this.#edges(box, widest);
          return right - left >= NARROWEST;
        });
    }
    surface.setContentHeight(this.#levels.length * LINE + 4);
    this.#levels.forEach((level, depth) => {
      const top = depth * LINE - this.box.scrollTop;
      if (top < -LINE || top > surface.height) return;
      for (const box of level) {
        const [left, right] = this.#edges(box, widest);
        const width = Math.max(right - left - 1, NARROWEST);
        const isFound = box.matches(this.store.state.find);
        const name = isFound ? "found" : codeColor(box.kind);
        const shade = depth < widest.depth ? 0.5 : 1 - (box.key % 5) * 0.06;
        surface.fill(name, left, top, width, LINE - 1, shade);
        if (width < 20) continue;
        surface.write("on-color", box.label, left + 3, top + LINE / 2, width - 5);
      }
    });
    if (this.#cursor && document.activeElement === this.box) {
      const [left, right] = this.#edges(this.#cursor, widest);
      const top = this.#cursor.depth * LINE - this.box.scrollTop;
      surface.outline(left + 1, top + 1, right - left - 2, LINE - 2);
    }
  }

  /** @param {MouseEvent} event */
  #boxAt({ offsetX, offsetY }) {
    const widest = this.#shown?.widest;
    const level = this.#levels[Math.floor((offsetY + this.box.scrollTop) / LINE)];
    return level?.find((box) => {
      const [left, right] = this.#edges(box, widest ?? box);
      return offsetX >= left && offsetX < right;
    });
  }

  /** @param {Box | undefined} box */
  #describe(box) {
    if (!box || !this.#shown) return [];
    const { profile, tree } = this.#shown;
    const amount = (/** @type {number} */ weight) =>
      `${profile.format(weight)} (${percent(weight, tree.root.total)})`;
    const lines = [`${amount(box.total)} in all`, `${amount(box.self)} itself`];
    return [box.label, box.module, lines.join(", ")].filter(Boolean);
  }

  /** @param {Box | undefined} box */
  #zoom(box) {
    if (!box) return;
    const path = [];
    for (let step = box; step.parent; step = step.parent) path.unshift(step.key);
    this.store.set({ path });
  }

  /** @param {Box | undefined} box */
  #moveTo(box) {
    if (!box) return;
    this.#cursor = box;
    announce(this.#describe(box).join(", "));
    this.surface.reveal(box.depth * LINE, (box.depth + 1) * LINE);
    this.surface.redraw();
  }

  /** @param {number} steps */
  #moveAlong(steps) {
    const cursor = this.#cursor;
    const level = cursor && this.#levels[cursor.depth];
    if (level) this.#moveTo(level[level.indexOf(cursor) + steps]);
  }
}
