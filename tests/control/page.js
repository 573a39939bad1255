// Plays one scene at the web console: node page.js SCENE [ADDRESS]. browser.rs starts it in a lab's folder.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [scene, givenUrl] = process.argv.slice(2);
const children = [];

/** Starts labguard. `ended` gives its exit code and all that it printed. */
function labguard(...args) {
  const child = spawn(process.env.LABGUARD, ["--socket", "lab.sock", ...args], { stdio: ["ignore", "pipe", "pipe"] });
  let text = "";
  [child.stdout, child.stderr].forEach((stream) => stream.on("data", (piece) => (text += piece)));
  children.push(child);
  return Object.assign(child, { ended: once(child, "close").then(([code]) => ({ code, text })) });
}

async function serve() {
  const service = labguard("serve");
  await once(service.stderr, "data");
  return service;
}

async function openConsole() {
  const [service, web] = [await serve(), labguard("approve", "--web")];
  const url = String(await once(web.stdout, "data")).trim();
  await page.goto(url);
  await see("Nothing is waiting");
  return { service, web, url };
}

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, hasTouch: scene === "touch" });
page.setDefaultTimeout(60_000);
const complaints = [];
let posts = 0;
page.on("request", (sent) => (posts += sent.method() === "POST"));
const lost = [];
page.on("requestfailed", (sent) => lost.push(`${sent.url()}: ${sent.failure().errorText}`));
page.on("pageerror", (error) => complaints.push(error));
page.on("console", (message) => /Content Security Policy/.test(message.text()) && complaints.push(message.text()));
page.on("request", (sent) => sent.url().startsWith("http://127.0.0.1:") || complaints.push(sent.url()));

const see = (text, within = page) => within.getByText(text).filter({ visible: true }).first().waitFor();
const request = (id) => page.getByRole("article", { name: `Request ${id}`, exact: true });
const button = (name, within = page) => within.getByRole("button", { name, exact: true });
const titleIs = (title) => page.waitForFunction((wanted) => document.title === wanted, title);
const shoot = (name, options = {}) => page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, ...options });

/** Playwright waits for `aria-disabled` to go, as a person waits for the button to light up. */
const press = (target) => target.click();
const queued = (id) => page.locator("#queue li").filter({ has: page.getByRole("checkbox", { name: `Select request ${id}`, exact: true }) });
const hasRun = (name) => existsSync(`work/${name}`);
/** Longer than the page keeps a new request's buttons inert. */
const outlastArming = () => page.waitForTimeout(1600);

async function ask(id, command) {
  const asked = labguard("run", command);
  await queued(id).waitFor();
  return asked;
}

async function getCentre(target) {
  const { x, y, width, height } = await target.boundingBox();
  return [x + width / 2, y + height / 2];
}

/** Requests end and arrive under `activate`, which clicks or taps a point. None of them may run. */
async function checkUnreadRequests(activate) {
  await openConsole();
  const first = await ask(1, "wc a.txt > first");
  const second = await ask(2, "wc a.txt > second");
  await queued(2).getByRole("button").click();
  const point = await getCentre(button("Approve", request(2)));
  first.kill();
  await queued(1).waitFor({ state: "detached" });
  const third = await ask(3, "wc a.txt > third");
  assert.deepEqual(await getCentre(button("Approve", request(2))), point);

  second.kill();
  await see("Request 2 has ended");
  await outlastArming();
  await activate(...point);
  await page.reload();
  await see("Request 2 has ended");
  await outlastArming();
  await activate(...point);
  assert.equal(await button("Approve").count(), 0);
  await shoot("ended");

  // A request that ends during a reload is not replaced either.
  await button("Show request 3").click();
  await page.goto("about:blank");
  third.kill();
  await third.ended;
  const fourth = labguard("run", "wc a.txt > fourth");
  await page.goBack();
  await queued(4).waitFor();
  await outlastArming();
  await activate(...point);
  assert.equal(posts, 0);
  return { fourth, point };
}

async function ends(child, code, pattern = /^/) {
  const ended = await child.ended;
  assert.equal(ended.code, code, ended.text);
  assert.match(ended.text, pattern);
}

const SLOW = String.raw`python3 -c 'import time; print("so far \x1b[2J<b>", flush=True); time.sleep(100)'`;

const scenes = {
  async answers() {
    await openConsole();
    await shoot("empty");
    const hostile = await ask(1, `python3 -c 'print("<img src=x onerror=alert(1)>\u202e")'`);
    const script = await ask(2, "for n in 1 2; do\n  curl -s http://192.168.56.101/$n\ndone");
    await titleIs("(2) labguard");
    await see(String.raw`<img src=x onerror=alert(1)>\u202e`, request(1));
    await queued(2).getByRole("button").click();
    await see("Not checked", request(2));
    assert.equal(await request(2).locator("[name=addresses]").inputValue(), "192.168.56.101");
    await shoot("two-requests");

    await request(2).getByRole("textbox", { name: /Note/ }).fill("one page is enough");
    await page.keyboard.press("Enter");
    await ends(script, 1, /one page is enough/);
    await request(1).locator(".approve[aria-disabled=false]").focus();
    await page.keyboard.press("Enter");
    await ends(hostile, 0);
    await titleIs("labguard");
    await page.getByRole("searchbox").fill("ONERROR");
    await see("1 entry");
    await page.locator(".row summary").click();
    await see(String.raw`<img src=x onerror=alert(1)>\u202e`, page.locator(".row .output"));
    assert.equal(await page.locator("main img").count(), 0);
    await see("Chain intact: 2 actions");
    await shoot("history", { fullPage: true });

    const slow = await ask(3, SLOW);
    await request(3).locator("[name=addresses]").fill("203.0.113.45");
    await press(button("Grant", request(3)));
    await see("outside the scope");
    await request(3).locator("[name=addresses]").fill("192.168.56.101/24");
    await see("is ambiguous", request(3));
    await request(3).locator("[name=addresses]").fill("");
    await press(button("Grant", request(3)));
    await see(String.raw`so far \x1b[2J<b>`, page.locator(".job .output"));
    const second = labguard("run", SLOW);
    await press(button("Cancel job 4"));
    await ends(second, 4, /cancelled by root/);
    await press(button("Revoke grant 3"));
    await ends(slow, 4, /revoked/);
    await see("No grant is in force");
  },

  async mouse() {
    const { fourth, point } = await checkUnreadRequests((x, y) => page.mouse.click(x, y));
    const fifth = await ask(5, "wc a.txt > fifth");
    await button("Show request 4").click();
    await press(button("Approve", request(4)));
    // A press that begins before the next request's button is armed, and ends after.
    const pressOnArrival = () => {
      const approve = document.querySelector("[aria-label='Request 5'] .approve[aria-disabled=true]");
      approve?.dispatchEvent(new PointerEvent("pointerdown", { bubbles: true }));
      approve?.dispatchEvent(new MouseEvent("click", { detail: 2 }));
      return approve;
    };
    await page.waitForFunction(pressOnArrival);
    await outlastArming();
    await button("Approve", request(5)).dispatchEvent("click", { detail: 1 });
    assert.deepEqual(await getCentre(button("Approve", request(5))), point);
    await ends(fourth, 0);
    await press(button("Refuse", request(5)));
    await ends(fifth, 1);
    assert.deepEqual(["first", "second", "third", "fourth", "fifth"].filter(hasRun), ["fourth"]);
  },

  async touch() {
    await page.setViewportSize({ width: 390, height: 800 });
    const { fourth } = await checkUnreadRequests((x, y) => page.touchscreen.tap(x, y));
    await button("Show request 4").tap();
    await button("Approve", request(4)).tap();
    await ends(fourth, 0);
    assert.deepEqual(["first", "second", "third", "fourth"].filter(hasRun), ["fourth"]);
  },

  async keyboard() {
    await openConsole();
    const asked = [await ask(1, "wc a.txt > first"), await ask(2, "wc a.txt > second"), await ask(3, "wc a.txt > third")];
    await request(1).locator(".approve[aria-disabled=false]").focus();
    await page.keyboard.down("Enter");
    await ends(asked[0], 0);
    await request(2).locator(".approve[aria-disabled=false]").waitFor();
    await page.keyboard.down("Enter");
    await page.keyboard.up("Enter");
    await page.keyboard.press("Enter");
    await button("Approve", request(2)).focus();
    asked[1].kill();
    await see("Request 2 has ended");
    await outlastArming();
    for (const key of ["Enter", "Space"]) await page.keyboard.press(key);
    assert.equal(posts, 1);
    await button("Show request 3").focus();
    await page.keyboard.press("Enter");
    await request(3).locator(".approve[aria-disabled=false]").waitFor();
    for (const key of ["Tab", "Tab", "Space"]) await page.keyboard.press(key);
    await ends(asked[2], 0);
    assert.deepEqual(["first", "second", "third"].filter(hasRun), ["first", "third"]);
  },

  async twenty() {
    await openConsole();
    const runningTop = (await page.locator("#running").boundingBox()).y;
    const start = `curl -s -H 'X-Filler: ${"f".repeat(150)}' http://192.168.56.10`;
    const asked = [];
    for (let id = 1; id <= 20; id++) asked.push(await ask(id, `${start}${id % 2 ? 1 : 2}/page-${id}`));
    assert.equal((await page.locator("#running").boundingBox()).y, runningTop);
    await see("Also runs 9 waiting requests at once: 3, 5, 7", request(1));
    await see("/page-7", queued(7));
    await shoot("twenty");
    await page.setViewportSize({ width: 390, height: 800 });
    await shoot("twenty-narrow", { fullPage: true });
    for (const id of [2, 20]) await queued(id).getByRole("checkbox").check();
    await button("Refuse 2 selected").click();
    await Promise.all([ends(asked[1], 1), ends(asked[19], 1)]);
    await page.locator("#refuse-many [name=note]").fill("too many");
    await button("Refuse all 18").click();
    for (const child of asked.slice(2, 19).concat(asked[0])) await ends(child, 1, /too many/);
  },

  async files() {
    await openConsole();
    writeFileSync("work/s.sh", `# ${"a long comment ".repeat(20)}\necho <b>old</b>\n`);
    const asked = await ask(1, "x=1\nbash s.sh");
    await see("echo <b>old</b>", request(1));
    assert.equal(await request(1).locator(".files .lines > span").count(), 2);
    await shoot("script-file");
    writeFileSync("work/s.sh", "echo new\n");
    await press(button("Approve", request(1)));
    await see("ASKED AGAIN", request(1));
    await see("echo new", request(1));
    await press(button("Approve", request(1)));
    await ends(asked, 0, /new/);
  },

  async revoking() {
    await openConsole();
    for (const width of [390, 960]) {
      await page.setViewportSize({ width, height: 800 });
      const slow = labguard("run", "x=1; sleep 100");
      await press(button("Grant", page.locator("#pane")));
      const revoke = page.getByRole("button", { name: /^Revoke grant/ });
      await page.locator(".job").waitFor();
      await revoke.scrollIntoViewIfNeeded();
      const point = await getCentre(revoke);
      const shortRuns = [1, 2, 3].map(() => labguard("run", "x=1; sleep 1.5"));
      await page.locator(".job").nth(1).waitFor();
      assert.deepEqual(await getCentre(revoke), point);
      await Promise.all(shortRuns.map(({ ended }) => ended));
      // The button moves between the press and the release.
      await page.mouse.move(...point);
      await page.mouse.down();
      await page.evaluate(() => (document.querySelector("#grants").style.paddingTop = "60px"));
      await page.mouse.up();
      await ends(slow, 4, /revoked/);
      await page.evaluate(() => (document.querySelector("#grants").style.paddingTop = ""));
      await see("No grant is in force");
    }
  },

  async recovery() {
    const { service, web, url } = await openConsole();
    assert.equal(new URL(page.url()).hash, "");
    assert.deepEqual(await page.context().cookies(), []);
    const waiting = await ask(1, `python3 -c '${"x = 1; ".repeat(900)}'`);
    await page.reload();
    await page.setViewportSize({ width: 360, height: 700 });
    await see("This is long");
    assert.equal((await button("Stop everything").boundingBox()).y < 60, true);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    await shoot("narrow-long");
    await button("Stop everything").click();
    await ends(waiting, 1, /stopped by root/);
    await page.setViewportSize({ width: 1280, height: 720 });
    await titleIs("Stopped · labguard");
    await shoot("stopped");

    service.kill();
    await see("The service is away");
    await shoot("no-service");
    await service.ended;
    await serve();
    await titleIs("Stopped · labguard");
    await button("Resume").click();
    await titleIs("labguard");
    const later = await ask(2, "wc a.txt");
    await button("Show request 2").click();
    await press(button("Approve", request(2)));
    await ends(later, 0);
    await see("succeeded", page.locator("#rows"));

    const stranger = await browser.newPage();
    await stranger.goto(url.split("#")[0]);
    await see("lacks the console's secret", stranger);

    const unlucky = await browser.newPage();
    await unlucky.route("**/arming.js", (route) => route.abort(), { times: 1 });
    await unlucky.goto(url);
    await see("scripts have not loaded", unlucky);
    assert.equal(await button("Stop everything", unlucky).isDisabled(), true);
    await unlucky.screenshot({ path: `${process.env.SCREENSHOTS}/unloaded.png` });
    await unlucky.reload();
    await see("Nothing is waiting", unlucky);
    assert.equal(await unlucky.getByText("scripts have not loaded").count(), 0);
    web.kill();
    await see("The console does not answer");
  },

  async demo() {
    await page.goto(givenUrl);
    await press(button("Grant", request(2)));
    await page.getByRole("img", { name: /kernel: 203.0.113.45/ }).waitFor();
    await press(button("Grant", request(5)));
    await see(/(SSH-2.0[^]*){4}/, page.locator(".job .output"));
    await see("192.168.56.102", request(6));
    await page.setViewportSize({ width: 1440, height: 1010 });
    await page.locator("[aria-disabled=true]").first().waitFor({ state: "detached" });
    await shoot("console");
    await button("Switch between light and dark").click();
    await page.setViewportSize({ width: 1920, height: 1080 });
    await shoot("projector-dark");
    await page.setViewportSize({ width: 390, height: 800 });
    await shoot("narrow-dark", { fullPage: true });
    await press(button("Refuse", request(6)));
    await see("Chain intact: 8 actions");
    const picture = await page.locator("#picture").getAttribute("aria-label");
    assert.equal(picture, "Reached: 192.168.56.101. Stopped by the kernel: 192.168.56.102, 203.0.113.45.");
  },
};

try {
  await scenes[scene]();
  assert.deepEqual(complaints, []);
  console.log("played");
} catch (error) {
  console.error({ complaints, lost });
  await shoot(`failed-${scene}`, { fullPage: true });
  throw error;
} finally {
  children.forEach((child) => child.kill());
  await browser.close();
}
