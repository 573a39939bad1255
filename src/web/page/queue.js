// The list of waiting requests. A row can only show or refuse its request, so a list that shifts approves nothing.

import { getBadge } from "./card.js";
import { duration, find, fromTemplate, setText, showList } from "./dom.js";
import { getShownRequest, selectRequest, sendAnswer } from "./pane.js";

/** @import { State, Waiting } from "./types.d.ts" */

/** A shared start of more than this many characters is elided, down to its first and last word. */
const MAX_SHARED_LENGTH = 56;
const CONTEXT_LENGTH = 32;
const MAX_SUMMARY_LENGTH = 200;

/** @type {Waiting[]} */
let waiting = [];
let summarizedTickets = "";
/** By ticket. @type {Map<string, string>} */
let summaries = new Map();

/** @param {string} one @param {string} other */
function getSharedLength(one, other) {
  let length = 0;
  while (length < one.length && one[length] === other[length]) length++;
  return length;
}

/** Each command on one line, with the point at which it differs from the most similar one in view. */
function summarizeCommands() {
  const texts = waiting.map(({ command }) => command.replaceAll(/\s*\n\s*/g, " ⏎ "));
  return new Map(
    waiting.map(({ ticket }, index) => {
      const text = texts[index] ?? "";
      const shared = Math.max(0, ...texts.filter((other) => other !== text).map((other) => getSharedLength(text, other)));
      const start = Math.max(text.lastIndexOf(" ", shared - 1) + 1, shared - CONTEXT_LENGTH);
      const summary = shared > MAX_SHARED_LENGTH ? `${text.split(" ", 1)[0]?.slice(0, CONTEXT_LENGTH)} … ${text.slice(start)}` : text;
      return [ticket, summary.slice(0, MAX_SUMMARY_LENGTH)];
    }),
  );
}

/** The ticked requests, or all if none is ticked. */
function getRequestsToRefuse() {
  const tickets = [...document.querySelectorAll("#queue li:has(:checked)")].map((row) => row.getAttribute("data-key"));
  return { isSelection: tickets.length > 0, requests: waiting.filter(({ ticket }) => tickets.length === 0 || tickets.includes(ticket)) };
}

function updateRefuseButton() {
  const { isSelection, requests } = getRequestsToRefuse();
  const button = find("#refuse-many button");
  setText(button, isSelection ? `Refuse ${requests.length} selected` : `Refuse all ${requests.length || ""}`.trim());
  button.toggleAttribute("disabled", requests.length === 0);
}

/** @param {Waiting} request */
function createRow(request) {
  const row = fromTemplate("queued");
  const [badge, kind] = getBadge(request);
  find("input", row).ariaLabel = `Select request ${request.id}`;
  find("b", row).textContent = String(request.id);
  Object.assign(find(".badge", row), { textContent: badge, className: `badge ${kind}` });
  find(".user", row).textContent = request.user;
  find("button", row).addEventListener("click", () => selectRequest(request));
  return row;
}

/** @param {State} state @param {number} now By the server's clock. */
export function showQueue(state, now) {
  waiting = state.requests;
  const tickets = String(waiting.map(({ ticket }) => ticket));
  if (tickets !== summarizedTickets) [summarizedTickets, summaries] = [tickets, summarizeCommands()];
  const shown = getShownRequest();
  showList(find("#queue"), waiting, ({ ticket }) => ticket, createRow, (row, { id, ticket, expires }) => {
    setText(find("code", row), summaries.get(ticket) ?? "");
    setText(find(".clock", row), duration((expires - now) / 1000));
    find("button", row).ariaCurrent = String(ticket === shown.ticket);
    find(".covered", row).hidden = !shown.coveredIds.includes(id);
  });
  setText(find("#request-count"), waiting.length > 0 ? String(waiting.length) : "");
  updateRefuseButton();
}

find("#queue").addEventListener("change", updateRefuseButton);
find("#refuse-many").addEventListener("submit", async (event) => {
  event.preventDefault();
  /** @type {HTMLInputElement} */
  const note = find("#refuse-many [name=note]");
  const fields = { note: note.value };
  note.value = "";
  // One at a time, since a browser opens few connections and Stop needs one.
  for (const request of getRequestsToRefuse().requests) await sendAnswer(request, "refuse", fields);
});
