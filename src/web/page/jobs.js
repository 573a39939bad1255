// Running jobs with their output, and the grants in force.

import { get } from "./api.js";
import { count, duration, find, fromTemplate, instruct, onPress, setText, showList } from "./dom.js";

/** @import { Grant, Job, State } from "./types.d.ts" */

const OUTPUT_EVERY_MS = 500;

/** Fetches the output of one job after another, since a browser opens few connections and Stop needs one. */
export async function followOutput() {
  for (;;) {
    for (const card of /** @type {HTMLElement[]} */ ([...find("#jobs").children])) {
      const output = find(".output", card);
      const box = output.getBoundingClientRect();
      if (document.hidden || box.bottom < 0 || box.top > 2 * innerHeight) continue;
      /** @type {{text: string} | null} */
      const tail = await get(`jobs/${card.dataset.key}/output`).catch(() => null);
      const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
      if (tail) setText(output, tail.text);
      if (isAtEnd) output.scrollTop = output.scrollHeight;
    }
    await new Promise((resolve) => setTimeout(resolve, OUTPUT_EVERY_MS));
  }
}

/** @param {string} template @param {string} title @param {string} detail @param {string} path What its button does. */
function makeCard(template, title, detail, path) {
  const card = fromTemplate(template);
  const button = find("button", card);
  find("h3", card).textContent = title;
  find(".asker", card).textContent = detail;
  button.ariaLabel = `${button.textContent} ${title.toLowerCase()}`;
  onPress(button, () => instruct(path));
  return card;
}

/** @param {State} state */
export function showJobs({ jobs }) {
  /** @param {Job} job */
  const make = ({ id, user, grant, command, window }) => {
    const card = makeCard("job", `Job ${id}`, `for ${user}${grant === null ? "" : `, under grant ${grant}`}`, `jobs/${id}/cancel`);
    card.classList.toggle("terminal", window !== undefined);
    find("code", card).textContent = command;
    return card;
  };
  showList(find("#jobs"), jobs, ({ id }) => id, make, (card, job) => setText(find(".clock", card), duration(job.seconds)));
  find("#no-jobs").hidden = jobs.length > 0;
}

/** @param {State} state @param {number} now */
export function showGrants({ grants }, now) {
  /** @param {Grant} grant */
  const make = ({ id, by, user, covers }) => {
    const card = makeCard("grant", `Grant ${id}`, `by ${by} to ${user}`, `grants/${id}/revoke`);
    find("p", card).textContent = covers;
    return card;
  };
  showList(find("#grants"), grants, ({ id }) => id, make, (card, { runs_left, until }) =>
    setText(find(".clock", card), `${runs_left === null ? duration((until - now) / 1000) : count(runs_left, "run")} left`),
  );
  find("#no-grants").hidden = grants.length > 0;
}
