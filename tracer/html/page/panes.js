// The tabs under the timeline. Each shows what is selected, except the summary of the whole run.

import { button, byId, element, fill, onKeys } from "#dom";
import { tableOfEvents } from "#events";
import { FlameGraph } from "#flame";
import { Grid } from "#grid";
import { CallTree, profilesOf } from "#profile";
import { Selection } from "#selection";
import { lackOf, summarise } from "#summary";
import { tableOfFunctions, tableOfNames, tableOfObjects } from "#tables";
import { percent, plural } from "#words";

/** @import { Child } from "#dom" */
/** @import { Table } from "#grid" */
/** @import { Store } from "#state" */

export const TABS = [
  ["", "Summary"],
  ["flame", "Flame graph"],
  ["functions", "Functions"],
  ["requests", "Requests"],
  ["calls", "Calls"],
  ["files", "Files"],
  ["peers", "Peers"],
  ["events", "Events"],
];

const CALLS = ["syscall", "function", "uring", "vm_exit"];

export class Panes {
  #find = /** @type {HTMLInputElement} */ (byId("find"));
  #profile = /** @type {HTMLSelectElement} */ (byId("profile"));
  /** @type {{key: string, tree: CallTree} | undefined} */
  #lastTree;

  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    this.summary = summarise(store);
    this.flame = new FlameGraph(store);
    /** @type {Grid<never>} */
    this.grid = new Grid(store);
    this.profiles = profilesOf(store.trace);
    this.#profile.append(...this.profiles.map((it) => new Option(it.title, it.key)));
    this.#profile.onchange = () => store.set({ profile: this.#profile.value, path: [] });
    let timer = 0;
    this.#find.oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => store.set({ find: this.#find.value }), 200);
    };
    this.#find.onkeydown = ({ key }) => {
      if (key !== "Enter" && key !== "Escape") return;
      store.set({ find: this.#find.value });
      this.focus();
    };
    this.tabs = TABS.map(([, title], index) => {
      const tab = button("tab", () => this.open(index), title);
      tab.role = "tab";
      return tab;
    });
    fill(byId("tabs"), ...this.tabs);
    const step = (/** @type {number} */ steps) => {
      this.open((this.#index + steps + TABS.length) % TABS.length);
      this.tabs[this.#index].focus();
    };
    onKeys(byId("tabs"), { ArrowLeft: () => step(-1), ArrowRight: () => step(1) });
    store.watch(
      ["tab", "span", "threads", "profile", "path", "find", "name", "object", "sort"],
      () => this.#show(),
    );
  }

  get #index() {
    return Math.max(
      TABS.findIndex(([key]) => key === this.store.state.tab),
      0,
    );
  }

  /** @param {number} index */
  open(index) {
    if (index === this.#index) return;
    this.store.set({ tab: TABS[index][0], sort: "", find: "" });
  }

  /** Moves the keyboard to the content of the open tab. */
  focus() {
    const content = byId("pane").querySelector("[tabindex], button");
    (content instanceof HTMLElement ? content : this.tabs[this.#index]).focus();
  }

  focusSearch() {
    if (this.#find.hidden) this.open(TABS.length - 1);
    this.#find.focus();
    this.#find.select();
  }

  #show() {
    const { store } = this;
    const { trace, state } = store;
    const [tab] = TABS[this.#index];
    this.tabs.forEach((it, index) => {
      it.ariaSelected = String(index === this.#index);
      it.tabIndex = index === this.#index ? 0 : -1;
    });
    const isProfile = tab === "flame" || tab === "functions";
    [this.#find.hidden, this.#profile.hidden] = [!tab, !isProfile];
    if (document.activeElement !== this.#find) this.#find.value = state.find;
    const selection = new Selection(trace, state);
    const calls = lackOf(trace, "calls");
    if (!tab) {
      this.#put(this.summary, "This tab covers the whole run");
    } else if (isProfile) {
      this.#showProfile(selection, tab === "flame");
    } else if (tab === "events") {
      this.#showEvents(selection);
    } else if (tab === "calls") {
      this.#showTotals(tableOfNames(store, selection, "Call", CALLS), calls);
    } else if (tab === "requests") {
      const table = tableOfNames(store, selection, "Request", ["served", "sent"]);
      const how = element("code", "", "rtrace record --requests");
      const lack = element("p", "lack", "This recording has no requests. Try ", how);
      this.#showTotals(table, !trace.has("served", "sent") && lack);
    } else {
      const title = tab === "files" ? "File" : "Peer";
      this.#showTotals(tableOfObjects(store, selection, title), calls);
    }
  }

  /**
   * @param {HTMLElement} content
   * @param {Child[]} status
   */
  #put(content, ...status) {
    if (byId("pane").firstChild !== content) fill(byId("pane"), content);
    fill(byId("status"), ...status);
  }

  /**
   * @template T
   * @param {Table<T>} table
   * @param {Child} lack Why the table may be empty.
   * @param {Child[]} status
   */
  #showTable(table, lack, ...status) {
    if (table.items.length === 0) {
      const nothing = element("p", "lack", "Nothing here matches the selection and the search.");
      this.#put(lack instanceof HTMLElement ? lack : nothing, ...status);
    } else {
      this.#put(this.grid.box, ...status);
      /** @type {Grid<T>} */ (/** @type {unknown} */ (this.grid)).show(table);
    }
  }

  /**
   * Shows the lines whose first column has what is searched for.
   * @template T
   * @param {Table<T>} table
   * @param {Child} lack
   */
  #showTotals(table, lack, status = "") {
    const [{ text, title }] = table.columns;
    const wanted = this.store.state.find.toLowerCase();
    const items = table.items.filter((it) => text(it).toLowerCase().includes(wanted));
    this.#showTable({ ...table, items }, lack, status || plural(items.length, "line"));
    this.#find.placeholder = `Find a ${title.toLowerCase()}`;
  }

  /** @param {Selection} selection */
  #showEvents(selection) {
    const { store } = this;
    const { trace, state } = store;
    const table = tableOfEvents(store, selection);
    const count = table.items.reduce((sum, row) => sum + trace.count[row], 0);
    const only = trace.names[state.name ?? -1] ?? trace.objects[state.object ?? -1];
    const showAll = () => store.set({ name: null, object: null });
    const chip = only && button("chip", showAll, only.name);
    this.#showTable(table, undefined, chip, plural(count, "event"));
    this.#find.placeholder = "Find in events and stacks";
  }

  /**
   * @param {Selection} selection
   * @param {boolean} isGraph
   */
  #showProfile(selection, isGraph) {
    const { store } = this;
    const { trace, state } = store;
    const profile = this.profiles.find((it) => it.key === state.profile) ?? this.profiles[0];
    this.#profile.value = profile.key;
    const key = JSON.stringify([profile.key, state.span, state.threads]);
    if (this.#lastTree?.key !== key) {
      this.#lastTree = { key, tree: new CallTree(selection, profile) };
    }
    const { tree } = this.#lastTree;
    const counted = plural(Math.round(tree.count), profile.noun);
    const status = `${profile.format(tree.root.total)} in ${counted}`;
    const how = element("code", "", "rtrace record -g");
    const lack =
      lackOf(trace, profile.source) ??
      (tree.count > 0 && element("p", "lack", `These ${profile.noun}s have no stacks. Try `, how));
    if (isGraph && tree.hasStacks && tree.root.total > 0) {
      const found = state.find && `${percent(tree.weightWith(state.find), tree.root.total)} of `;
      this.#put(this.flame.box, found + status);
      this.flame.show(tree, profile);
      this.#find.placeholder = "Highlight a function";
    } else {
      this.#showTotals(tableOfFunctions(store, tree, profile), lack, status);
    }
  }
}
