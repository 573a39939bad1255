// Follows the server's state, and shows it.

import { get, getServerTime, Refusal, setServerTime, takeSecret } from "./api.js";
import { find, instruct, localTime, onPress, setText } from "./dom.js";
import { showHistory } from "./history.js";
import { followOutput, showGrants, showJobs } from "./jobs.js";
import { showPane } from "./pane.js";
import { showPicture } from "./picture.js";
import { showQueue } from "./queue.js";

/** @import { State } from "./types.d.ts" */
/** @typedef {{badge: string, headline: string, advice: string}} Trouble */

const RETRY_MS = 1000;
const REDRAW_MS = 200;

/** @type {Trouble} */
const LOCKED = {
  badge: "Locked",
  headline: "This page lacks the console's secret.",
  advice: "Open the whole address that labguard printed, with the part after the #. Each start has a new one.",
};
/** @type {Trouble} */
const CUT_OFF = {
  badge: "Disconnected",
  headline: "The console does not answer.",
  advice: "What is below may be out of date, and Stop cannot work from here: use labguard stop. Trying again…",
};

/** @type {State | null} */
let state = null;
/** @type {Trouble | null} */
let trouble = null;

/** @param {string} id @param {string | null | undefined} text */
function showBanner(id, text) {
  find(id).hidden = !text;
  setText(find(`${id} span`), text ?? "");
}

function showStatus() {
  const waiting = trouble ? 0 : (state?.requests.length ?? 0);
  const [badge, kind] = trouble ? [trouble.badge, "warn"] : state?.stopped ? ["Stopped", "bad"] : state ? ["Live", "good"] : ["Connecting", "plain"];
  const title = waiting > 0 ? `(${waiting}) labguard` : kind === "good" ? "labguard" : `${badge} · labguard`;
  if (document.title !== title) document.title = title;
  setText(find("#connection"), badge);
  find("#connection").className = `badge ${kind}`;
  setText(find("#trouble strong"), trouble?.headline ?? "");
  showBanner("#trouble", trouble?.advice);
  showBanner("#stopped", state?.stopped);
  showBanner("#closed", state?.lab?.closed);
  setText(find("#lab-name"), state?.lab?.name ?? "");
  setText(find("#hours"), state?.lab?.valid_until ? `open until ${localTime(state.lab.valid_until)}` : "");
  find("main").hidden = !state;
  find("main").classList.toggle("stale", trouble !== null);
}

function draw() {
  showStatus();
  if (state) {
    const now = getServerTime();
    showPane(state, now);
    showQueue(state, now);
    showJobs(state);
    showGrants(state, now);
    showPicture(state);
  }
}

/** Each call waits at the server for a change. Unlike a timer, that keeps working in a background tab. */
async function follow() {
  let query = "";
  for (;;) {
    try {
      state = /** @type {State} */ (await get(`state${query}`));
      query = `?after=${state.version}`;
      setServerTime(state.now);
      trouble = state.trouble ? { badge: "No service", headline: "The service is away.", advice: `${state.trouble}. Trying again…` } : null;
      showHistory(state);
      draw();
    } catch (error) {
      [query, trouble] = ["", error instanceof Refusal && error.status === 401 ? LOCKED : CUT_OFF];
      draw();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

function switchTheme() {
  const chosen = document.documentElement.dataset.theme;
  const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  document.documentElement.dataset.theme = isDark ? "light" : "dark";
  sessionStorage.setItem("theme", document.documentElement.dataset.theme);
}

document.documentElement.dataset.theme = sessionStorage.getItem("theme") ?? "";
takeSecret();
addEventListener("hashchange", takeSecret);
find("#theme").addEventListener("click", switchTheme);
onPress(find("#stop"), () => instruct("stop"));
find("#resume").addEventListener("click", () => instruct("resume"));
// A browser gives up loads when its network changes, as when a VPN comes up. So the page starts out saying that it is dead.
find("#stop").removeAttribute("disabled");
find("#unloaded").remove();
setInterval(draw, REDRAW_MS);
follow();
followOutput();
