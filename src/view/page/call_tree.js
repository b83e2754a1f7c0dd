// A profile's call paths as flat arrays in preorder, so that what lies beneath a node is a range. Node 0 is the root.

/**
 * @typedef {object} Neighbour A caller or a callee.
 * @property {number} fn
 * @property {number[]} total By measure, of the calls between the two. Recursion is counted once.
 * @property {number[]} self By measure, of the callee in those calls.
 * @property {number} error Of the first of `total`.
 * @property {number} countedTo Nodes before this one are in `total` already.
 */

export const ROOT_FUNCTION = -1;

export class CallTree {
  /** @param {import("./data").Paths} paths */
  constructor(paths) {
    const size = paths.depths.length + 1;
    this.size = size;
    this.functions = Int32Array.from([ROOT_FUNCTION].concat(paths.functions));
    this.self = paths.self.map((own) => Float64Array.from([0].concat(own)));
    this.totals = this.self.map((own) => own.slice());
    this.isSampled = paths.errors !== undefined;
    this.selfErrors = new Float64Array(size);
    this.totalErrors = new Float64Array(size);
    if (paths.errors) {
      this.selfErrors.set(paths.errors.self, 1);
      this.totalErrors.set(paths.errors.total, 1);
    }
    this.parents = new Int32Array(size);
    /** One past the last node beneath each. */
    this.ends = this.parents.map((_, node) => node + 1);
    const open = [0];
    for (let node = 1; node < size; ++node) {
      const depth = paths.depths[node - 1];
      this.parents[node] = open[depth - 1];
      open[depth] = node;
    }
    this.deepest = open.length - 1;
    for (let node = size - 1; node > 0; --node) {
      const parent = this.parents[node];
      this.ends[parent] = Math.max(this.ends[parent], this.ends[node]);
      for (const totals of this.totals) totals[parent] += totals[node];
    }
  }

  /**
   * How much lies in or beneath the matching functions.
   * @param {boolean[]} matches By function.
   * @param {number} measure
   */
  weightOf(matches, measure) {
    let sum = 0;
    for (let node = 1; node < this.size;) {
      const isMatch = matches[this.functions[node]];
      if (isMatch) sum += this.totals[measure][node];
      node = isMatch ? this.ends[node] : node + 1;
    }
    return sum;
  }

  /**
   * The functions from the outermost down to the heaviest node of this one.
   * @param {number} fn
   * @param {number} measure
   */
  heaviestPath(fn, measure) {
    const totals = this.totals[measure];
    let best = 0;
    for (let node = 1; node < this.size; ++node) {
      if (this.functions[node] === fn && (best === 0 || totals[node] > totals[best])) best = node;
    }
    const path = [];
    for (; best !== 0; best = this.parents[best]) path.push(this.functions[best]);
    return path.reverse();
  }

  /** @param {number} fn */
  neighboursOf(fn) {
    /** @type {Map<number, Neighbour>[]} */
    const [callers, callees] = [new Map(), new Map()];
    const add = (/** @type {Map<number, Neighbour>} */ all, /** @type {number} */ other,
      /** @type {number} */ node) => {
      const neighbour = all.get(other) || { fn: other, total: [0, 0], self: [0, 0], error: 0, countedTo: 0 };
      all.set(other, neighbour);
      this.self.forEach((own, measure) => (neighbour.self[measure] += own[node]));
      if (node < neighbour.countedTo) return;
      this.totals.forEach((totals, measure) => (neighbour.total[measure] += totals[node]));
      neighbour.error = Math.hypot(neighbour.error, this.totalErrors[node]);
      neighbour.countedTo = this.ends[node];
    };
    for (let node = 1; node < this.size; ++node) {
      const caller = this.functions[this.parents[node]];
      if (this.functions[node] === fn && caller !== ROOT_FUNCTION) add(callers, caller, node);
      if (caller === fn) add(callees, this.functions[node], node);
    }
    return { callers: [...callers.values()], callees: [...callees.values()] };
  }
}
