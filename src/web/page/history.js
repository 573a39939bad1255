// The log: its chain's status, a page of matching rows, and each action's details.

import { get } from "./api.js";
import { count, element, fillFacts, find, fromTemplate, localTime, setText, showList } from "./dom.js";

/** @import { Detail, Page, Row, State } from "./types.d.ts" */

/** @type {Record<string, string>} */
const KINDS = {
  succeeded: "good",
  running: "info",
  failed: "warn",
  "hit a limit": "warn",
  interrupted: "warn",
  blocked: "bad",
  error: "bad",
  "refused by human": "bad",
};

/** @type {HTMLInputElement} */
const search = find("#search");
/** @type {HTMLSelectElement} */
const status = find("#status");
/** Where each page starts, from the second to the one that is shown. @type {number[]} */
const starts = [];
/** @type {Row[]} */
let rows = [];
let revision = -1;
let [isLoading, isOutdated, isReading] = [false, false, true];

/** @param {HTMLElement} shown @param {Row} row */
async function showDetail(shown, row) {
  const body = find(".stack", shown);
  try {
    /** @type {Detail} */
    const { facts, outputs } = await get(`history/${row.place}`);
    const list = element("dl", "", "facts");
    fillFacts(list, facts);
    body.replaceChildren(list);
    for (const { name, text, caveat } of outputs) {
      body.append(element("h3", caveat ? `${name}: ${caveat}` : name));
      if (text) body.append(Object.assign(element("pre", text, "output"), { tabIndex: 0 }));
    }
  } catch (error) {
    body.replaceChildren(element("p", `This could not be read: ${error instanceof Error ? error.message : error}`, "banner bad"));
  }
}

/** @param {Row} row */
function makeRow(row) {
  const shown = fromTemplate("row");
  find("b", shown).textContent = String(row.action ?? "");
  find("time", shown).textContent = localTime(row.time);
  find(".unchecked", shown).hidden = !row.is_unchecked;
  shown.addEventListener("toggle", () => shown.hasAttribute("open") && showDetail(shown, row));
  return shown;
}

/** @param {HTMLElement} shown @param {Row} row */
function updateRow(shown, row) {
  setText(find("code", shown), row.text);
  const badge = find(".badge", shown);
  if (badge.textContent === row.status) return;
  Object.assign(badge, { textContent: row.status, className: `badge ${KINDS[row.status] ?? "plain"}` });
  if (shown.hasAttribute("open")) showDetail(shown, row);
}

/** @param {Page} page */
function showPage(page) {
  rows = page.rows;
  // A new log starts its places again, so the time is part of a row's key.
  showList(find("#rows"), rows, ({ place, time }) => `${place} ${time}`, makeRow, updateRow);
  const empty = isReading ? "Reading the log…" : search.value || status.value ? "Nothing matches." : "Nothing has been logged yet.";
  Object.assign(find("#no-rows"), { textContent: empty, hidden: rows.length > 0 });
  setText(find("#matches"), count(page.matches, "entry", "entries") + (isReading ? " so far" : ""));
  find("#pages").hidden = page.matches === 0;
  find("#newer").toggleAttribute("disabled", starts.length === 0);
  find("#older").toggleAttribute("disabled", !page.has_older);
}

/** One search at a time: those asked for meanwhile become one more at its end. */
async function load() {
  isOutdated = true;
  if (isLoading) return;
  isLoading = true;
  try {
    while (isOutdated) {
      isOutdated = false;
      const query = new URLSearchParams({ search: search.value, status: status.value });
      if (starts.length > 0) query.set("before", String(starts.at(-1)));
      showPage(await get(`history?${query}`));
    }
  } catch {
    // The banner says that the server is away. The next state that arrives loads the page again.
    revision = -1;
  }
  isLoading = false;
}

for (const field of [search, status]) {
  field.addEventListener("input", () => {
    starts.length = 0;
    load();
  });
}
find("#newer").addEventListener("click", () => {
  starts.pop();
  load();
});
find("#older").addEventListener("click", () => {
  starts.push(...rows.slice(-1).map(({ place }) => place));
  load();
});

/** @param {State} state */
export function showHistory({ chain, records }) {
  const kind = !chain ? "plain" : chain.is_intact ? "good" : "bad";
  setText(find("#chain"), chain?.headline ?? (rows.length > 0 ? "Verifying…" : ""));
  setText(find("#chain-detail"), chain?.detail ?? "");
  find("#chain").className = `badge ${kind}`;
  find("#chain-detail").className = `quiet ${kind}`;
  if (!records) return;
  const { statuses, is_reading, revision: latest } = records;
  for (const name of statuses.filter((name) => ![...status.options].some(({ value }) => value === name))) {
    status.add(new Option(name, name));
  }
  if (latest !== revision || is_reading !== isReading) {
    [revision, isReading] = [latest, is_reading];
    load();
  }
}
