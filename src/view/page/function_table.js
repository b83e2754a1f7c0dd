// The sortable table of functions. Rows are made as they are scrolled to.
import { figureCell, nameCell } from "./cells.js";
import { make, makeButton, onKeys, part } from "./dom.js";

const ROWS_AT_ONCE = 100;
const ROWS_IN_A_PAGE = 12;

export class FunctionTable {
  /**
   * @param {(fn: number) => void} onSelect
   * @param {(fn: number) => void} onOpen
   */
  constructor(onSelect, onOpen) {
    this.onSelect = onSelect;
    this.body = part("function-rows");
    this.scroller = part("functions-scroller");
    /** @type {import("./data").Profile | null} */
    this.profile = null;
    /** @type {number[]} All functions, in order. */
    this.sorted = [];
    /** @type {number[]} Those of them that match. */
    this.listed = [];
    /** @type {boolean[] | null} */
    this.matches = null;
    /** @type {number | null} */
    this.selected = null;

    this.scroller.addEventListener("scroll", () => {
      const { scrollTop, clientHeight, scrollHeight } = this.scroller;
      if (scrollTop + 2 * clientHeight > scrollHeight) this.makeRows(this.body.childElementCount + ROWS_AT_ONCE);
    });
    const focused = () => [...this.body.children].findIndex((row) => row === document.activeElement);
    const open = () => onOpen(this.listed[focused()]);
    this.body.addEventListener("click", () => this.moveTo(focused()));
    this.body.addEventListener("dblclick", open);
    onKeys(this.body, {
      ArrowUp: () => this.moveTo(focused() - 1),
      ArrowDown: () => this.moveTo(focused() + 1),
      PageUp: () => this.moveTo(focused() - ROWS_IN_A_PAGE),
      PageDown: () => this.moveTo(focused() + ROWS_IN_A_PAGE),
      Home: () => this.moveTo(0),
      " ": () => this.moveTo(focused()),
      Enter: open,
    });
  }

  /** @param {import("./data").Profile} profile */
  show(profile) {
    this.profile = profile;
    this.matches = this.selected = null;
    const headings = profile.columns.map(({ title, role, values }) =>
      // The largest changes come first, whichever way they go.
      this.makeHeading(title, "", values.map((value) =>
        (value === null ? -1 : role === "change" ? Math.abs(value) : value))));
    const first = headings[profile.columns.findIndex(({ title }) => title === profile.sortBy)];
    headings.unshift(this.makeHeading("Function", "name", profile.names));
    if (profile.objects.some(Boolean)) headings.push(this.makeHeading("Object", "object", profile.objects));
    part("function-headings").replaceChildren(...headings.map(({ cell }) => cell));
    first.sort();
  }

  /** @param {boolean[] | null} matches */
  filter(matches) {
    this.matches = matches;
    this.listed = matches ? this.sorted.filter((fn) => matches[fn]) : this.sorted;
    this.body.replaceChildren();
    this.scroller.scrollTop = 0;
    this.makeRows(ROWS_AT_ONCE);
    this.select(this.selected);
  }

  /** @param {number | null} fn */
  select(fn) {
    this.selected = fn;
    const place = fn === null ? -1 : this.listed.indexOf(fn);
    // The table is one stop for the Tab key.
    const stop = place >= 0 && place < this.body.childElementCount ? place : 0;
    [...this.body.children].forEach((row, i) => {
      row.setAttribute("aria-current", String(i === place));
      row.setAttribute("tabindex", i === stop ? "0" : "-1");
    });
  }

  /**
   * @private
   * @param {string} title
   * @param {string} style
   * @param {number[] | string[]} keys By function.
   */
  makeHeading(title, style, keys) {
    const cell = make("th", { class: style, scope: "col" });
    const sort = () => {
      const now = cell.getAttribute("aria-sort");
      const ascends = now ? now === "descending" : typeof keys[0] === "string";
      for (const other of part("function-headings").children) other.removeAttribute("aria-sort");
      cell.setAttribute("aria-sort", ascends ? "ascending" : "descending");
      const sign = ascends ? 1 : -1;
      this.sorted = [...keys.keys()].sort((a, b) => (keys[a] < keys[b] ? -sign : keys[a] > keys[b] ? sign : 0));
      this.filter(this.matches);
    };
    cell.append(makeButton(title, sort));
    return { cell, sort };
  }

  /**
   * @private
   * @param {number} count How many there should be.
   */
  makeRows(count) {
    const { profile } = this;
    if (!profile) return;
    const hasObjects = profile.objects.some(Boolean);
    for (const fn of this.listed.slice(this.body.childElementCount, count)) {
      const figures = profile.columns.map((column) =>
        figureCell(column.values[fn], column, profile.measures[0].whole, column.texts && column.texts[fn]));
      const row = make("tr", { tabindex: "-1", "aria-current": String(fn === this.selected) },
        nameCell(profile, fn, profile.names[fn]), ...figures);
      if (hasObjects) row.append(make("td", { class: "object", title: profile.objects[fn] }, profile.objects[fn]));
      this.body.append(row);
    }
  }

  /**
   * @private
   * @param {number} wanted
   */
  moveTo(wanted) {
    const place = Math.max(Math.min(wanted, this.listed.length - 1), 0);
    this.makeRows(place + 1);
    /** @type {HTMLElement} */ (this.body.children[place]).focus();
    this.onSelect(this.listed[place]);
  }
}
