// What is said of a frame.
import { ROOT_FUNCTION } from "./call_tree.js";
import { comparisonText, estimateText, numberText, percentText } from "./figures.js";

/**
 * @param {import("./data").Profile} profile
 * @param {number} fn
 */
export function frameName(profile, fn) {
  return fn === ROOT_FUNCTION ? "all" : profile.names[fn];
}

/**
 * Its name, and then a line for each thing that is known of it.
 * @param {import("./data").Profile} profile
 * @param {import("./frames.js").Frame} frame
 */
export function frameLines(profile, frame) {
  const { self, total } = frame;
  const lines = [frameName(profile, frame.fn)];
  if (profile.objects[frame.fn]) lines.push(profile.objects[frame.fn]);
  if (profile.kind === "comparison") {
    const { isTime } = profile.measures[0];
    lines.push(`total: ${comparisonText(total, isTime)}`);
    if (self) lines.push(`self: ${comparisonText(self, isTime)}`);
    return lines;
  }
  const { isSampled, selfErrors } = frame.source.tree;
  profile.measures.forEach(({ name, isTime, whole }, i) => {
    // A sample can find a path without counting its calls.
    if (isSampled && !isTime && (self || total)[i] === 0) return;
    const all = `${estimateText(total[i], isTime, frame.error)} (${percentText(total[i], whole)})`;
    if (!self) lines.push(`${name}: ${all}`);
    else if (profile.kind === "calls" && !isTime) lines.push(`${name}: ${numberText(self[i])}, with callees ${all}`);
    else lines.push(`${name}: ${all}, self ${estimateText(self[i], isTime, selfErrors[frame.nodes[0]])}`);
  });
  return lines;
}
