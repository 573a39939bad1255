// Looks at report.html in the current folder: node report.js SCENE. report.rs starts it.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const page = await browser.newPage();
page.setDefaultTimeout(60_000);
const complaints = [];
page.on("pageerror", (error) => complaints.push(error));
page.on("console", (message) => complaints.push(message.text()));
page.on("request", (request) => /^(file|blob):/.test(request.url()) || complaints.push(request.url()));
await page.goto(pathToFileURL("report.html").href);

const showing = (text) => page.getByText(`Showing ${text}.`, { exact: true }).waitFor();
const numbers = () => page.locator("#rows summary b").allTextContents();

const scenes = {
  async client() {
    assert.equal(await page.title(), "Web <lab>");
    assert.match(await page.innerText("header"), /Client\s+ACME\s+Tester\s+Red team\s+Authorisation\s+Letter 7\s+Dates\s+20/);
    const hosts = (await page.innerText("#hosts")).replace(/\s+/g, " ");
    assert.match(hosts, /192\.168\.56\.101 1, 2, 3 22\/tcp ssh OpenSSH 9\.6 [^/]*2 80\/tcp http 3/);
    assert.doesNotMatch(hosts, /56\.66|23\/tcp|\/31|56\.2\b/);
    await page.pdf({ path: "report.pdf" });

    await page.selectOption("#kind", { label: "unchecked" });
    await showing("1 of 1");
    assert.deepEqual(await numbers(), ["7"]);
    await page.locator(".port a").first().click();
    await page.locator("#a2[open]").getByText("Nmap done").waitFor();
    await page.fill("#search", "<SCRIPT>document");
    await showing("1 of 1");
    await page.check("#expand");
    assert.match(await page.innerText("#a7 .output"), /^<script>document\.title/);
    assert.equal(await page.title(), "Web <lab>");
  },

  async long() {
    await showing("1000 of 3500");
    await page.click("#more");
    await showing("2000 of 3500");
    assert.equal((await numbers()).at(-1), "2000");
    await page.fill("#search", "<3456>&");
    await showing("1 of 1");
    assert.deepEqual(await numbers(), ["3456"]);
    await page.click('.tallies a[href="#a3400"]');
    await page.locator("#a3400[open]").waitFor();
    await page.selectOption("#kind", { label: "not approved" });
    await showing("1 of 1");
    assert.deepEqual(await numbers(), ["3000"]);
  },
};

await scenes[process.argv[2]]();
assert.deepEqual(complaints, []);
await browser.close();
