// A table of any length. Only the lines in sight are elements.

import { button, clamp, element, fill, onKeys } from "#dom";

/** @import { Store } from "#state" */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {string} width As a track of a CSS grid.
 * @property {(item: T) => string} text
 * @property {(item: T) => number} [value] Makes the column a number, which sorts largest first.
 * @property {boolean} [hasBar] Draws each value as a share of the largest.
 * @property {boolean} [isFixed] The table cannot be sorted by this column.
 */

/**
 * @template T
 * @typedef {object} Table
 * @property {Column<T>[]} columns
 * @property {T[]} items In their usual order.
 * @property {(item: T) => void} open For Enter, and for a click unless there is `visit`.
 * @property {(item: T) => void} [visit] For a click, and whenever the cursor moves.
 * @property {(item: T) => string} [classOf]
 * @property {T} [current] The item to put the cursor on.
 * @property {T} [first] The item to scroll to, if there is no cursor.
 */

const LINE = 22;
/** Browsers cannot scroll much further, so a longer table scrolls faster. */
const TALLEST = 8_000_000;

/** @template T */
export class Grid {
  box = element("div", "grid");
  #head = element("div", "line head");
  #body = element("div");
  #spacer = element("div", "", element("div", "in-sight", this.#head, this.#body));
  /** @type {Table<T>} */
  #table = { columns: [], items: [], open() {} };
  /** @type {number[]} The largest value of each column that has bars. */
  #largest = [];
  #cursor = -1;

  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    const { box } = this;
    [box.tabIndex, box.role, this.#head.role] = [0, "grid", "row"];
    box.append(this.#spacer);
    box.addEventListener("scroll", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe(box);
    const open = (/** @type {Event} */ event) => {
      const item = this.#table.items[this.#cursor];
      if (event.target instanceof HTMLButtonElement) event.target.click();
      else if (item !== undefined) this.#table.open(item);
    };
    this.#body.addEventListener("dblclick", open);
    onKeys(box, {
      ArrowUp: () => this.#moveTo(this.#cursor - 1),
      ArrowDown: () => this.#moveTo(this.#cursor < 0 ? this.#first : this.#cursor + 1),
      PageUp: () => this.#moveTo(this.#cursor - this.#room),
      PageDown: () => this.#moveTo(this.#cursor + this.#room),
      Home: () => this.#moveTo(0),
      End: () => this.#moveTo(Infinity),
      Enter: open,
    });
  }

  /** @param {Table<T>} table */
  show(table) {
    const { sort } = this.store.state;
    const { columns } = table;
    const by = columns.find((it) => it.title === sort.replace(/^-/, ""));
    const items = by ? sorted(table.items, by) : table.items;
    if (by && sort.startsWith("-")) items.reverse();
    this.#table = { ...table, items };
    this.#largest = columns.map(({ hasBar, value }) =>
      hasBar && value ? items.reduce((most, it) => Math.max(most, value(it)), 0) : 0,
    );
    const hadFocus = this.#head.contains(document.activeElement);
    fill(this.#head, ...columns.map((it) => this.#heading(it, it === by)));
    if (hadFocus) this.box.focus();
    this.box.style.setProperty("--columns", columns.map((it) => it.width).join(" "));
    this.box.ariaRowCount = String(items.length + 1);
    this.#spacer.style.height = `${Math.min((items.length + 2) * LINE, TALLEST)}px`;
    this.#cursor = table.current === undefined ? -1 : items.indexOf(table.current);
    const first = table.first === undefined ? 0 : items.indexOf(table.first);
    this.#scrollTo(this.#cursor < 0 ? first : Math.max(this.#cursor - 3, 0));
  }

  /**
   * @param {Column<T>} column
   * @param {boolean} isSorted
   */
  #heading({ title, value, isFixed }, isSorted) {
    const isReversed = this.store.state.sort.startsWith("-");
    const sort = isSorted && !isReversed ? `-${title}` : title;
    const arrow = isSorted ? (isReversed === !value ? " ▾" : " ▴") : "";
    const label = isFixed ? title : button("", () => this.store.set({ sort }), title + arrow);
    const cell = element("span", value ? "number" : "", label);
    cell.role = "columnheader";
    return cell;
  }

  /** How many whole lines fit under the head. */
  get #room() {
    return Math.max(Math.floor(this.box.clientHeight / LINE) - 1, 1);
  }

  get #pixelsPerLine() {
    const hidden = this.#table.items.length - this.#room;
    const range = this.box.scrollHeight - this.box.clientHeight;
    return hidden > 0 && range > 0 ? range / hidden : LINE;
  }

  get #first() {
    return Math.round(this.box.scrollTop / this.#pixelsPerLine);
  }

  /** @param {number} first */
  #scrollTo(first) {
    this.box.scrollTop = first * this.#pixelsPerLine;
    this.#draw();
  }

  /** @param {number} wanted */
  #moveTo(wanted) {
    const { items, visit } = this.#table;
    if (items.length === 0) return;
    const cursor = clamp(wanted, 0, items.length - 1);
    this.#cursor = cursor;
    this.#scrollTo(clamp(this.#first, cursor - this.#room + 1, cursor));
    visit?.(items[cursor]);
  }

  #draw() {
    const first = this.#first;
    const items = this.#table.items.slice(first, first + this.#room + 1);
    // The lines stay the same elements, or else a click could not become a double click.
    const lines = this.#body.children;
    while (lines.length > items.length) lines[items.length].remove();
    while (lines.length < items.length) this.#body.append(element("div"));
    items.forEach((item, place) => {
      this.#drawLine(/** @type {HTMLElement} */ (lines[place]), item, first + place);
    });
  }

  /**
   * @param {HTMLElement} line
   * @param {T} item
   * @param {number} index
   */
  #drawLine(line, item, index) {
    const { columns, classOf, visit, open } = this.#table;
    const cells = columns.map(({ text, value }, column) => {
      const cell = element("span", value ? "number" : "", text(item));
      cell.role = "gridcell";
      if (value) cell.dataset.value = String(value(item));
      if (value && this.#largest[column]) {
        cell.classList.add("bar");
        cell.style.setProperty("--share", `${(100 * value(item)) / this.#largest[column]}%`);
      }
      return cell;
    });
    fill(line, ...cells);
    line.className = `line ${classOf?.(item) ?? ""}`;
    line.title = columns
      .map((it) => (it.value ? "" : it.text(item)))
      .join(" ")
      .trim();
    [line.role, line.ariaRowIndex] = ["row", String(index + 2)];
    line.ariaSelected = String(index === this.#cursor);
    line.onclick = () => {
      this.#moveTo(index);
      if (!visit) open(item);
    };
  }
}

/**
 * @template T
 * @param {T[]} items
 * @param {Column<T>} column
 */
function sorted(items, { value, text }) {
  return items.toSorted(
    value
      ? (one, other) => value(other) - value(one)
      : (one, other) => text(one).localeCompare(text(other)),
  );
}
