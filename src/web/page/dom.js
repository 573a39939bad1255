// Small parts that every section uses. Text only ever enters the page as text.

import { post, Refusal } from "./api.js";

/**
 * @template {Element} [T=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {T}
 */
export function find(selector, within = document) {
  const found = within.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return /** @type {T} */ (found);
}

/** @param {string} id */
export function fromTemplate(id) {
  /** @type {HTMLTemplateElement} */
  const template = find(`template#${id}`);
  return /** @type {HTMLElement} */ (find("*", template.content).cloneNode(true));
}

/** @param {string} tag @param {string} text @param {string} className */
export function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** Leaves equal text alone, so that a selection in it survives. @param {Element} target @param {string} text */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/** @param {Element} list @param {[string, string][]} facts */
export function fillFacts(list, facts) {
  list.replaceChildren(...facts.flatMap(([label, text]) => [element("dt", label), element("dd", text)]));
}

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60];
  return hours > 0 ? `${hours} h ${minutes} min` : `${minutes}:${String(whole % 60).padStart(2, "0")}`;
}

/** Swedish has the order year, month, day, which nobody misreads. @param {string} time */
export function localTime(time) {
  return new Date(time).toLocaleString("sv");
}

/** @param {number} number @param {string} one @param {string} many */
export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}

/**
 * Makes a container hold one element for each item, in order. An element stays with its item, and so
 * keeps its focus, its scroll position and whatever it has opened.
 * @template T
 * @param {HTMLElement} container
 * @param {T[]} items
 * @param {(item: T) => string | number} keyOf
 * @param {(item: T) => HTMLElement} make
 * @param {(shown: HTMLElement, item: T) => void} update
 */
export function showList(container, items, keyOf, make, update) {
  const wanted = new Set(items.map((item) => String(keyOf(item))));
  const children = /** @type {HTMLElement[]} */ ([...container.children]);
  const known = new Map(children.map((child) => [child.dataset.key, child]));
  children.filter((child) => !wanted.has(child.dataset.key ?? "")).forEach((child) => child.remove());
  items.forEach((item, index) => {
    const key = String(keyOf(item));
    const shown = known.get(key) ?? make(item);
    shown.dataset.key = key;
    if (container.children[index] !== shown) container.insertBefore(shown, container.children[index] ?? null);
    update(shown, item);
  });
}

/**
 * For a control that only removes authority. The press counts even if the page moves the button before the release.
 * @param {HTMLElement} button
 * @param {() => unknown} action
 */
export function onPress(button, action) {
  button.addEventListener("pointerdown", (event) => event.isTrusted && button.setPointerCapture(event.pointerId));
  button.addEventListener("click", action);
}

let toastTimer = 0;

/** Sends an instruction, and shows why if it fails. @param {string} path @param {object} body */
export async function instruct(path, body = {}) {
  const toast = find("#toast");
  clearTimeout(toastTimer);
  toast.hidden = true;
  try {
    await post(path, body);
    return true;
  } catch (error) {
    toast.textContent = error instanceof Refusal ? error.message : "The console did not answer, so that may not have been done.";
    toast.hidden = false;
    toastTimer = setTimeout(() => (toast.hidden = true), 10_000);
    return false;
  }
}
