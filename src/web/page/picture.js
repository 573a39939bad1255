// The picture of the lab: what tools reached, and what the kernel stopped.

import { count, find } from "./dom.js";

/** @import { Hosts, State } from "./types.d.ts" */

const [WIDTH, WALL, ZONE, ROW, CAPTION] = [440, 128, 160, 46, 28];
const AGENT_WIDTH = 72;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {string} text */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.textContent = text;
  return made;
}

/** Text that is cut to fit, with all of it as a tooltip. @param {string} kind @param {number} x @param {number} y @param {string} text @param {number} most */
function label(kind, x, y, text, most) {
  const made = shape("text", { class: kind, x, y }, text.length > most ? `${text.slice(0, most - 1)}…` : text);
  made.append(shape("title", {}, text));
  return made;
}

/** @param {Hosts} list */
function heightOf({ hosts, more }) {
  return CAPTION + hosts.length * ROW + (hosts.length === 0 || more > 0 ? 24 : 2);
}

/**
 * @param {{kind: "good" | "kernel", caption: string, list: Hosts, empty: string}} zone
 * @param {number} top
 * @param {number} agentY
 * @param {Map<string, string>} names
 */
function drawZone({ kind, caption, list, empty }, top, agentY, names) {
  const group = shape("g", { class: kind });
  group.append(
    shape("rect", { class: "zone", x: ZONE, y: top, width: WIDTH - ZONE - 1, height: heightOf(list), rx: 9 }),
    label("caption", ZONE + 10, top + 18, caption, 40),
  );
  list.hosts.forEach(({ address, services, runs }, index) => {
    const y = top + CAPTION + index * ROW;
    const [middle, left] = [y + 19, ZONE + 10];
    const toWall = `M${AGENT_WIDTH} ${agentY} C${AGENT_WIDTH + 28} ${agentY} ${WALL - 30} ${middle} ${WALL} ${middle}`;
    const cross = `M${WALL - 6} ${middle - 6} l12 12 m0 -12 l-12 12`;
    const name = names.get(address);
    group.append(
      shape("path", { class: "path", d: `${toWall} ${kind === "good" ? `H${left}` : cross}` }),
      shape("path", { class: "path unreached", d: `M${WALL + 10} ${middle} H${left}` }),
      shape("rect", { class: "host", x: left, y, width: WIDTH - left - 11, height: 38, rx: 6 }),
      label("name", left + 9, y + 16, name ? `${address} ${name}` : address, 30),
      label("detail", left + 9, y + 31, [count(runs, "run"), services].filter(Boolean).join(" · "), 40),
    );
  });
  const footer = list.hosts.length === 0 ? empty : list.more > 0 ? `and ${list.more} more` : "";
  group.append(label("detail", ZONE + 10, top + heightOf(list) - 10, footer, 44));
  return group;
}

let drawn = "";

/** @param {State} state */
export function showPicture({ lab, records }) {
  if (!records) return;
  const { reached, denied } = records;
  const subject = JSON.stringify([lab, reached, denied]);
  if (subject === drawn) return;
  drawn = subject;
  const names = new Map(Object.entries(lab?.hosts ?? {}).map(([name, address]) => [address, name]));
  const lower = heightOf(reached) + 12;
  const height = lower + heightOf(denied) + 22;
  const agentY = (height - 20) / 2;
  const caption = lab ? `Reached in ${lab.networks.join(", ")}` : "Reached";
  const picture = find("#picture");
  picture.setAttribute("viewBox", `0 0 ${WIDTH} ${height}`);
  picture.replaceChildren(
    shape("path", { class: "wall", d: `M${WALL} 3 V${height - 22}` }),
    shape("text", { class: "detail", x: WALL, y: height - 4, "text-anchor": "middle" }, "the kernel"),
    drawZone({ kind: "good", caption, list: reached, empty: "No host yet" }, 1, agentY, names),
    drawZone({ kind: "kernel", caption: "Stopped by the kernel", list: denied, empty: "Nothing has tried to leave" }, lower, agentY, names),
    shape("rect", { class: "host info", x: 1, y: agentY - 21, width: AGENT_WIDTH - 1, height: 42, rx: 8 }),
    shape("text", { class: "caption info", x: AGENT_WIDTH / 2, y: agentY + 4, "text-anchor": "middle" }, "Sandbox"),
  );
  /** @param {Hosts} list */
  const inWords = ({ hosts }) => hosts.map(({ address }) => address).join(", ") || "nothing";
  picture.ariaLabel = `Reached: ${inWords(reached)}. Stopped by the kernel: ${inWords(denied)}.`;
}
