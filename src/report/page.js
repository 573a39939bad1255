// Searches and filters the report's actions. The rows past the first page are unpacked when first needed.
/* eslint-disable no-restricted-syntax -- The only markup here is that of row.html, which has escaped every value. */

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page lacks #${id}`);
  return found;
}

const list = element("rows", HTMLDivElement);
const search = element("search", HTMLInputElement);
const kind = element("kind", HTMLSelectElement);
const expand = element("expand", HTMLInputElement);
const more = element("more", HTMLButtonElement);
const shown = element("shown", HTMLSpanElement);
const pageSize = Number(more.dataset.page);

/** @typedef {{html: string, tag: string, text?: string}} Row */

/** @type {Promise<Row[]> | undefined} */
let allRows;

/**
 * @param {Element} pack
 * @returns {Promise<string[]>}
 */
async function unpack(pack) {
  const binary = atob(pack.textContent ?? "");
  const bytes = new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(stream).text()).split("\0").slice(0, -1);
}

/** @returns {Promise<Row[]>} */
async function readRows() {
  const first = [...list.children].map((row) => row.outerHTML.replace(/^([^>]*) open=""/, "$1"));
  const packed = await Promise.all([...document.querySelectorAll('script[type="application/gzip"]')].map(unpack));
  return [first, ...packed].flat().map((html) => ({ html, tag: html.slice(0, html.indexOf(">")) }));
}

/** @type {Record<string, string>} */
const NAMED = { amp: "&", lt: "<", gt: ">", nbsp: " " };

/**
 * @param {Row} row
 * @returns {string}
 */
function textOf(row) {
  row.text ??= row.html
    .replace(/<[^>]*>/g, " ")
    .replace(/&(?:#(\d+)|(\w+));/g, (_, code, name) => (code ? String.fromCodePoint(Number(code)) : (NAMED[name] ?? "")))
    .toLowerCase();
  return row.text;
}

/** @type {Row[]} */
let matches = [];
let start = 0;
let end = pageSize;

/** @returns {Promise<void>} */
async function findMatches() {
  shown.textContent = "Searching…";
  allRows ??= readRows();
  const rows = await allRows;
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  matches = rows.filter((row) => row.tag.includes(kind.value) && words.every((word) => textOf(row).includes(word)));
}

/**
 * Shows the matches up to `end`, and keeps the rows before `from` as they are.
 * @param {number} from
 * @returns {void}
 */
function draw(from) {
  if (from === start) list.replaceChildren();
  const html = matches.slice(from, end).map((row) => row.html);
  list.insertAdjacentHTML("beforeend", html.join(""));
  if (expand.checked) applyExpand();
  const skipped = start > 0 ? `, after the first ${start}` : "";
  shown.textContent = `Showing ${list.children.length} of ${matches.length}${skipped}.`;
  more.hidden = end >= matches.length;
}

/** @returns {void} */
function applyExpand() {
  for (const row of list.children) row.toggleAttribute("open", expand.checked);
}

/** @returns {Promise<void>} */
async function filter() {
  await findMatches();
  [start, end] = [0, pageSize];
  draw(0);
}

/**
 * Opens the action that a link names, wherever in the log it is.
 * @param {string} hash
 * @returns {Promise<void>}
 */
async function follow(hash) {
  if (!/^#a\d+$/.test(hash)) return;
  const id = hash.slice(1);
  if (!document.getElementById(id)) {
    [search.value, kind.value] = ["", ""];
    await findMatches();
    const index = Math.max(0, matches.findIndex((row) => row.tag.includes(`id="${id}"`)));
    start = index - (index % pageSize);
    end = start + pageSize;
    draw(start);
  }
  document.getElementById(id)?.setAttribute("open", "");
  document.getElementById(id)?.scrollIntoView();
}

let typing = 0;
search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(filter, 150);
});
kind.addEventListener("change", filter);
expand.addEventListener("change", applyExpand);
more.addEventListener("click", async () => {
  await findMatches();
  end += pageSize;
  draw(end - pageSize);
});
// A click is used rather than a change of address, since the same link may be followed again after a search.
document.addEventListener("click", (event) => {
  if (event.target instanceof HTMLAnchorElement) follow(event.target.hash);
});
addEventListener("hashchange", () => follow(location.hash));
element("filters", HTMLDivElement).hidden = false;
follow(location.hash);
