// The pane that shows one request, and takes the answer to it.
//
// A request leaves the pane only when the operator answers it or picks another. If it ends elsewhere, the pane
// says so, and stays without an Approve button until the operator asks for the next. That outlasts a reload.

import { getServerTime } from "./api.js";
import { Arming } from "./arming.js";
import { createCard, getBadge, GrantForm } from "./card.js";
import { duration, find, instruct, setText } from "./dom.js";

/** @import { State, Waiting } from "./types.d.ts" */

const URGENT_SECONDS = 30;
const STORAGE_KEY = "pane";

const pane = find("#pane");
const arming = new Arming(pane);
/** @type {{request: Waiting, card: HTMLElement, grantForm: GrantForm} | null} */
let shown = null;
/** The request that is in the pane, or ended there without the operator's answer. @type {{id: number, ticket: string} | null} */
let held = JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "null");
/** Tickets for which the operator's answer is under way or has been taken. @type {Set<string>} */
const answeredTickets = new Set();
/** @type {Waiting[]} */
let waiting = [];

/** @param {Waiting | null} request */
function holdRequest(request) {
  held = request && { id: request.id, ticket: request.ticket };
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(held));
}

function clearPane() {
  // The focus must not pass to a button of the next request, which a repeated key would press.
  if (pane.contains(document.activeElement)) find("#requests-title").focus({ preventScroll: true });
  shown?.card.remove();
  shown = null;
  pane.className = "panel plain";
}

/** @param {Waiting} request @param {string} verb @param {object} fields */
export async function sendAnswer({ id, ticket }, verb, fields = {}) {
  // A refusal is always sent, since it can still overtake an approval that a suspended service has not read.
  if (answeredTickets.has(ticket) && verb !== "refuse") return;
  answeredTickets.add(ticket);
  const isTaken = await instruct(`requests/${id}/${verb}`, { ticket, issued: getServerTime(), ...fields });
  if (!isTaken) answeredTickets.delete(ticket);
  // Until the service has confirmed it, the request may just as well have been withdrawn.
  else if (held?.ticket === ticket) holdRequest(null);
}

/** @param {Waiting} request */
export function selectRequest(request) {
  if (shown?.request.ticket === request.ticket) return;
  clearPane();
  const card = createCard(request);
  const grantForm = new GrantForm(request, find(".grant", card));
  /** @type {HTMLInputElement} */
  const note = find("[name=note]", card);
  card.addEventListener("submit", (event) => event.preventDefault());
  find(".answer", card).addEventListener("submit", () => sendAnswer(request, "refuse", { note: note.value }));
  find(".grant", card).addEventListener("input", () => grantForm.update(waiting));
  find(".approve", card).addEventListener("click", (click) => arming.acceptsClick(click) && sendAnswer(request, "approve"));
  find(".grant button", card).addEventListener("click", (click) => {
    if (arming.acceptsClick(click) && grantForm.isPreviewShown()) sendAnswer(request, "grant", { grant: grantForm.getText() });
  });
  shown = { request, card, grantForm };
  holdRequest(request);
  pane.className = `panel ${getBadge(request)[1]}`;
  find("#pane-idle").hidden = true;
  pane.append(card);
  // Below a full screen, the input itself would be out of view.
  const [content, command] = [find(".content", card), find(".command", card)];
  if (request.job !== null) content.scrollTop = command.getBoundingClientRect().top - content.getBoundingClientRect().top - content.clientHeight / 2;
  arming.restart();
  updateCard(getServerTime());
}

export function getShownRequest() {
  return { ticket: shown?.request.ticket, coveredIds: shown?.grantForm.coveredIds ?? [] };
}

/** @param {number} now */
function updateCard(now) {
  if (!shown) return;
  const { request, card, grantForm } = shown;
  const seconds = (request.expires - now) / 1000;
  setText(find(".clock", card), `${duration(seconds)} left`);
  find(".clock", card).classList.toggle("bad", seconds < URGENT_SECONDS);
  const content = find(".content", card);
  find(".long", card).classList.toggle("is-shown", content.scrollHeight > content.clientHeight + 2);
  const isArmed = arming.isArmed() && !answeredTickets.has(request.ticket);
  find(".approve", card).ariaDisabled = String(!isArmed);
  find(".grant button", card).ariaDisabled = String(!isArmed || !grantForm.isPreviewShown());
  grantForm.update(waiting);
}

/** @param {State} state @param {number} now By the server's clock. */
export function showPane(state, now) {
  waiting = state.requests;
  /** @param {string | undefined} ticket */
  const findWaiting = (ticket) => waiting.find((request) => request.ticket === ticket);
  const last = shown?.request ?? held;
  if (last && !findWaiting(last.ticket)) {
    clearPane();
    setText(find("#pane-ending"), `Request ${last.id} has ended: ${state.endings[last.ticket] ?? "it is no longer waiting"}`);
  }
  for (const ticket of answeredTickets) if (!findWaiting(ticket) && held?.ticket !== ticket) answeredTickets.delete(ticket);
  const next = held ? findWaiting(held.ticket) : waiting.find(({ ticket }) => !answeredTickets.has(ticket));
  if (next && !shown) selectRequest(next);
  updateCard(now);

  find("#pane-idle").hidden = shown !== null;
  Object.assign(find("#show-next"), { hidden: waiting.length === 0 });
  setText(find("#show-next"), `Show request ${waiting[0]?.id}`);
  find("#no-requests").hidden = waiting.length > 0;
  setText(find("#no-requests span"), state.has_service ? "An agent's requests appear here as it makes them." : "No agent is connected to this lab.");
}

find("#show-next").addEventListener("click", () => {
  if (waiting[0]) selectRequest(waiting[0]);
  shown?.card.focus({ preventScroll: true });
});
