// The cells that the tables of functions are made of.
import { make } from "./dom.js";
import { changeText, figureText, percentText } from "./figures.js";
import { Kind } from "./theme.js";

/**
 * @param {import("./data").Profile} profile
 * @param {number} fn
 * @param {Node | string} content
 */
export function nameCell(profile, fn, content) {
  const style = profile.kinds[fn] === Kind.kernel ? "name kernel" : "name";
  return make("td", { class: style, title: profile.names[fn] }, content);
}

/**
 * @param {number | null} value
 * @param {{isTime: boolean, role: import("./data").Column["role"]}} column
 * @param {number} whole What a share is of.
 * @param {string | null} [text] What to show in place of the value.
 */
export function figureCell(value, { isTime, role }, whole, text) {
  if (value === null) return make("td", { class: "faint" }, "–");
  if (role === "change") return make("td", { class: value > 0 ? "grew" : value < 0 ? "shrank" : "faint" },
    changeText(value, isTime));
  if (role === "plain") return make("td", {}, text || figureText(value, isTime));
  const style = `--share: ${whole > 0 ? 100 * value / whole : 0}%`;
  return make("td", { class: "share", style }, text || figureText(value, isTime), " ",
    make("small", {}, percentText(value, whole)));
}
