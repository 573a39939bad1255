// One request in full: what it would run or write, and the form for a grant.

import { get, Refusal } from "./api.js";
import { count, element, fillFacts, find, fromTemplate, setText } from "./dom.js";

/** @import { Line, Waiting } from "./types.d.ts" */

const CAPTIONS = {
  command: "",
  script: "",
  write_file: "",
  line: "The agent types this line, and then Enter:",
  key: "The agent presses one key:",
};

/** @param {Waiting} request @returns {[string, string]} The text and the class of its badge. */
export function getBadge({ kind, job, checked }) {
  if (job !== null) return [`${kind === "key" ? "Key" : "Line"} to job ${job}`, "warn"];
  if (kind === "write_file") return ["Write file", "info"];
  return checked ? ["Checked", "good"] : ["Not checked", "warn"];
}

/** @param {HTMLElement} block @param {Line[]} lines */
function fillLines(block, lines) {
  for (const [kind, text] of lines) block.append(element("span", text, kind));
  return block;
}

/** @param {Waiting} request */
export function createCard(request) {
  const card = fromTemplate("request");
  card.ariaLabel = `Request ${request.id}`;
  find("h3", card).textContent = card.ariaLabel;
  find(".verdict", card).textContent = getBadge(request)[0];
  find(".asker", card).textContent = find(".asker", card).title = `from ${request.asker}`;
  const screen = find(".screen", card);
  Object.assign(screen, { textContent: request.screen, hidden: !request.screen });
  if (request.cursor_line !== null) {
    screen.after(element("p", "The cursor is on:", "quiet"), element("pre", request.cursor_line, "output"));
  }
  Object.assign(find(".caption", card), { textContent: CAPTIONS[request.kind], hidden: !CAPTIONS[request.kind] });
  const command = find(".command", card);
  if (request.kind === "script") fillLines(command, request.command.split("\n").map((text) => ["unchanged", text]));
  else Object.assign(command, { textContent: request.command, className: "command" });
  const files = find(".files", card);
  files.hidden = request.files.length === 0;
  for (const { title, lines } of request.files) {
    const block = element("pre", "", request.kind === "write_file" ? "lines is-diff" : "lines");
    files.append(element("h3", title), fillLines(block, lines));
  }
  fillFacts(find(".facts", card), request.facts);
  return card;
}

/** The grant that the operator is putting together, and the waiting requests that it would run. */
export class GrantForm {
  /** @param {Waiting} request @param {HTMLFormElement} form */
  constructor(request, form) {
    this.request = request;
    this.form = form;
    /** @type {HTMLSelectElement} */
    this.kind = find("[name=kind]", form);
    /** @type {HTMLInputElement} */
    this.addresses = find("[name=addresses]", form);
    /** @type {HTMLSelectElement} */
    this.term = find("[name=term]", form);
    /** The grant and the queue for which a preview was last asked, and for which one is shown. */
    this.requestedKey = "";
    this.shownKey = "";
    /** @type {number[]} */
    this.coveredIds = [];
    const { grant } = request;
    if (grant.kind === "checked") this.kind.add(new Option("Checked commands", "checked"));
    this.kind.add(new Option("Anything", "anything"));
    this.kind.add(new Option("Requests like this", ""));
    this.addresses.value = grant.addresses ?? "";
    if (grant.addresses === null) this.kind.value = "";
  }

  /** As it would be typed on a terminal. */
  getText() {
    return this.kind.value === "" ? this.term.value : `${this.kind.value} ${this.addresses.value} ${this.term.value}`;
  }

  /** Whether the card says what the grant in the form would run. */
  isPreviewShown() {
    return this.shownKey.startsWith(`${this.getText()}\n`);
  }

  /** @param {Waiting[]} waiting */
  async update(waiting) {
    const [kind, addresses] = [this.kind.value, this.addresses.value.trim()];
    find("label", this.form).classList.toggle("is-unused", kind === "");
    const what = kind === "checked" ? "checked commands" : "any command, script or input";
    const where = addresses ? `keeps each run to ${addresses}` : "gives those runs no network";
    const meaning = kind === "" ? `: ${this.request.grant.like}` : ` ${what} from this account. The kernel ${where}.`;
    setText(find(".meaning span", this.form), `A grant approves this, and${meaning}`);

    const key = `${this.getText()}\n${waiting.map(({ ticket }) => ticket)}`;
    if (key === this.requestedKey) return;
    this.requestedKey = key;
    const query = new URLSearchParams({ ticket: this.request.ticket, grant: this.getText() });
    /** @type {{covers: number[], problem?: string}} */
    const { covers, problem } = await get(`requests/${this.request.id}/grant?${query}`).catch((error) => {
      if (error instanceof Refusal) return { covers: [], problem: error.message };
      this.requestedKey = "";
      return { covers: [] };
    });
    if (key !== this.requestedKey) return;
    [this.shownKey, this.coveredIds] = [key, covers];
    const coverage = covers.length > 0 ? `Also runs ${count(covers.length, "waiting request")} at once: ${covers.join(", ")}.` : "";
    Object.assign(find(".coverage", this.form), { textContent: problem ?? coverage, className: `coverage ${problem ? "bad" : "warn"}` });
  }
}
