// The frames of a flame graph. They are made only when they come into view, because a whole inverted tree can be
// larger than the profile by a factor of its depth.
import { ROOT_FUNCTION } from "./call_tree.js";

/**
 * @typedef {object} FrameSource
 * @property {import("./call_tree.js").CallTree} tree
 * @property {number} measure Gives the widths.
 * @property {boolean} isInverted
 */

export class Frame {
  /**
   * @param {FrameSource} source
   * @param {Frame | null} parent
   * @param {number} fn
   */
  constructor(source, parent, fn) {
    this.source = source;
    this.parent = parent;
    this.fn = fn;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    /** By measure. */
    this.total = [0, 0];
    /** Of the first of `total`, if that is a sampled time. */
    this.error = 0;
    /** @type {number[]} The tree's nodes that it stands for. Only an inverted frame has several. */
    this.nodes = [];
    /** @type {number[]} When inverted: for each of `nodes`, the node that was running beneath it. */
    this.leaves = [];
    /** @type {Frame[] | null} */
    this.made = null;
    /** The sum of its children's widths, once they are made. */
    this.beneath = 0;
  }

  /**
   * @param {FrameSource} source
   * @param {Frame | null} parent
   * @param {number} node
   */
  static ofNode(source, parent, node) {
    const frame = new Frame(source, parent, parent ? source.tree.functions[node] : ROOT_FUNCTION);
    frame.nodes.push(node);
    source.tree.totals.forEach((totals, measure) => (frame.total[measure] = totals[node]));
    frame.error = source.tree.totalErrors[node];
    return frame;
  }

  get weight() {
    return this.total[this.source.measure];
  }

  /** By measure. An inverted frame has none. */
  get self() {
    return this.source.isInverted || !this.parent ? null : this.source.tree.self.map((own) => own[this.nodes[0]]);
  }

  /**
   * The heaviest first.
   * @returns {Frame[]}
   */
  get children() {
    if (!this.made) {
      const all = this.source.isInverted ? this.makeCallers() : this.makeCallees();
      this.made = all.filter((child) => child.weight > 0).sort((a, b) => b.weight - a.weight);
      this.beneath = this.made.reduce((sum, child) => sum + child.weight, 0);
    }
    return this.made;
  }

  /** The frames from the root down to this one. */
  get lineage() {
    const frames = [];
    for (let frame = /** @type {Frame | null} */ (this); frame; frame = frame.parent) frames.push(frame);
    return frames.reverse();
  }

  /**
   * Goes down these functions as far as they lead.
   * @param {number[]} path
   */
  follow(path) {
    let frame = /** @type {Frame} */ (this);
    for (const fn of path) {
      const next = frame.children.find((child) => child.fn === fn);
      if (!next) break;
      frame = next;
    }
    return frame;
  }

  /** @private */
  makeCallees() {
    const { ends } = this.source.tree;
    const [node] = this.nodes;
    const frames = [];
    for (let child = node + 1; child < ends[node]; child = ends[child]) {
      frames.push(Frame.ofNode(this.source, this, child));
    }
    return frames;
  }

  /** @private */
  makeCallers() {
    const { functions, parents, self, selfErrors, size } = this.source.tree;
    /** @type {Map<number, Frame>} */
    const frames = new Map();
    const add = (/** @type {number} */ node, /** @type {number} */ leaf) => {
      let frame = frames.get(functions[node]);
      if (!frame) frames.set(functions[node], (frame = new Frame(this.source, this, functions[node])));
      frame.nodes.push(node);
      frame.leaves.push(leaf);
      for (let measure = 0; measure < self.length; ++measure) frame.total[measure] += self[measure][leaf];
      frame.error = Math.hypot(frame.error, selfErrors[leaf]);
    };
    for (let node = 1; !this.parent && node < size; ++node) {
      if (self.some((own) => own[node] > 0)) add(node, node);
    }
    this.leaves.forEach((leaf, i) => {
      if (parents[this.nodes[i]] !== 0) add(parents[this.nodes[i]], leaf);
    });
    return [...frames.values()];
  }
}
