// The selected function, with its callers and callees.
import { figureCell, nameCell } from "./cells.js";
import { make, makeButton, part } from "./dom.js";
import { estimateText, numberText } from "./figures.js";

/** @typedef {import("./call_tree.js").Neighbour} Neighbour */

/**
 * @typedef {object} NeighbourColumn
 * @property {string} title
 * @property {boolean} isTime
 * @property {import("./data").Column["role"]} role
 * @property {(neighbour: Neighbour) => number} value
 * @property {(neighbour: Neighbour) => string | null} [text] What to show in place of the value.
 */

const NEIGHBOURS_AT_ONCE = 50;

/**
 * The last orders the rows.
 * @param {import("./data").Profile} profile
 * @returns {NeighbourColumn[]}
 */
function neighbourColumns({ kind, measures, paths }) {
  const { isTime } = measures[0];
  if (kind === "comparison") {
    return [
      { title: "New", isTime, role: "plain", value: ({ total }) => total[0] },
      { title: "Δ", isTime, role: "change", value: ({ total }) => total[0] - total[1] },
    ];
  }
  /** @type {NeighbourColumn[]} */
  const columns = [];
  const calls = kind === "calls" ? measures.findIndex((measure) => !measure.isTime) : -1;
  // A sample can find a path without counting its calls.
  const isSampled = Boolean(paths && paths.errors);
  if (calls >= 0) {
    columns.push({ title: "Calls", isTime: false, role: "plain", value: ({ self }) => self[calls],
      text: ({ self }) => (isSampled && self[calls] === 0 ? "–" : null) });
  }
  if (calls !== 0) {
    columns.push({ title: "Total", isTime, role: "share", value: ({ total }) => total[0],
      text: ({ total, error }) => estimateText(total[0], isTime, error) });
  }
  return columns;
}

/**
 * @param {import("./data").Profile} profile
 * @param {string} title
 * @param {Neighbour[]} neighbours
 * @param {(fn: number) => void} onSelect
 */
function neighbourTable(profile, title, neighbours, onSelect) {
  const columns = neighbourColumns(profile);
  const { value: rank } = columns[columns.length - 1];
  neighbours.sort((a, b) => Math.abs(rank(b)) - Math.abs(rank(a)));
  const body = make("tbody", {});
  const addRows = () => {
    for (const neighbour of neighbours.splice(0, NEIGHBOURS_AT_ONCE)) {
      const name = nameCell(profile, neighbour.fn,
        makeButton(profile.names[neighbour.fn], () => onSelect(neighbour.fn)));
      body.append(make("tr", {}, name,
        ...columns.map((column) => figureCell(column.value(neighbour), column, profile.measures[0].whole,
          column.text && column.text(neighbour)))));
    }
    if (neighbours.length === 0) return;
    const more = make("tr", {});
    more.append(make("td", { class: "name faint" }, makeButton(`${numberText(neighbours.length)} more…`, () => {
      more.remove();
      addRows();
    })));
    body.append(more);
  };
  if (neighbours.length === 0) body.append(make("tr", {}, make("td", { class: "name faint" }, "none")));
  addRows();
  const headings = columns.map((column) => make("th", {}, column.title));
  return make("table", { "aria-label": title },
    make("thead", {}, make("tr", {}, make("th", { class: "name" }, title), ...headings)), body);
}

/**
 * @param {import("./data").Profile} profile
 * @param {import("./call_tree.js").CallTree | null} tree
 * @param {number | null} fn
 * @param {{select: (fn: number) => void, reveal: (fn: number) => void}} actions
 */
export function showFunction(profile, tree, fn, actions) {
  const pane = part("pane");
  const hadFocus = pane.contains(document.activeElement);
  pane.hidden = !tree;
  if (!tree || fn === null) {
    pane.replaceChildren(make("p", { class: "faint" }, "Select a frame or a row to see its callers and callees."));
    return;
  }
  const { callers, callees } = tree.neighboursOf(fn);
  const reveal = makeButton("Zoom to it", () => actions.reveal(fn));
  pane.replaceChildren(
    reveal,
    make("h3", {}, profile.names[fn]),
    make("p", { class: "faint" }, [profile.objects[fn], profile.remarks[fn]].filter(Boolean).join(" · ")),
    neighbourTable(profile, "Callers", callers, actions.select),
    neighbourTable(profile, "Callees", callees, actions.select));
  pane.scrollTop = 0;
  if (hadFocus) reveal.focus({ preventScroll: true });
}
