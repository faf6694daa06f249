// Every screen in Chromium, against the real binary.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { chromium } from "playwright-core";

import { Gateway, freePort, until, withPage } from "./gateway.js";

const SIZES = {
  desktop: { viewport: { width: 1280, height: 800 }, colorScheme: "light" },
  phone: { viewport: { width: 360, height: 740 }, colorScheme: "dark", isMobile: true, hasTouch: true },
};

let browser, demo;
before(async () => {
  [browser, demo] = await Promise.all([chromium.launch({ executablePath: process.env.CHROMIUM }), Gateway.demo()]);
});
after(() => Promise.all([browser?.close(), demo?.remove()]));

const sees = (page, text) => page.getByText(text).first().waitFor();
const goTo = (page, name) => page.getByRole("navigation").getByRole("link", { name }).click();
const column = (page, index) => page.locator(`tbody td:nth-child(${index})`).allInnerTexts();
const lists = (page, index, texts) => until(texts, async () => String(await column(page, index)) === String(texts));
const object = (id, second, more = {}) => JSON.stringify({ id, time: `2026-03-01T08:00:${second}Z`, ...more });

for (const [size, options] of Object.entries(SIZES)) {
  const looksRight = async (page, name) => {
    const widths = await page.evaluate(() => document.documentElement.scrollWidth);
    assert.ok(widths <= options.viewport.width, `${name} scrolls sideways`);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${size}-${name}.png` });
  };
  const inDemo = (name, address, use) =>
    test(`${size}: ${name}`, () => withPage(browser, options, (page) => page.goto(demo.url + address).then(() => use(page))));

  inDemo("the overview shows the flow, the alarm and the config, in under 200 KB", "", async (page) => {
    await page.getByRole("heading", { name: "Data is flowing" }).waitFor();
    await sees(page, "too-warm is raised for 1 device: produce");
    await sees(page, "when fields.temperature_c > 8.0");
    await until("three sources", async () => (await page.getByText("receiving").count()) === 3);
    const entries = await page.evaluate(() => performance.getEntries().filter((entry) => entry.initiatorType !== "fetch").map((entry) => entry.transferSize ?? 0));
    const bytes = entries.reduce((total, value) => total + value);
    assert.ok(bytes > 20_000 && bytes < 200_000, `${bytes} bytes`);
    await looksRight(page, "overview");
  });

  inDemo("devices are searched and sorted, and one is plotted", "#/devices", async (page) => {
    await lists(page, 1, ["1", "2", "3", "4", "dairy", "freezer", "produce", "van-1"]);
    await sees(page, /level_m [\d.]+ m/);
    await looksRight(page, "devices");
    await page.getByLabel("Search").fill("R");
    await page.getByLabel("Sort by").selectOption("id_reversed");
    await lists(page, 1, ["produce", "freezer", "dairy"]);
    await page.reload();
    await lists(page, 1, ["produce", "freezer", "dairy"]);
    await page.getByRole("link", { name: "freezer" }).click();
    await page.getByRole("img", { name: /^temperature_c, between -(19|20)/ }).waitFor();
    await looksRight(page, "device");
    await page.getByRole("button", { name: /humidity_pct [\d.]+ %/ }).click();
    await page.reload();
    await page.getByRole("img", { name: /^humidity_pct/ }).waitFor();
    assert.ok((await page.locator("polyline").getAttribute("points")).split(" ").length >= 300);
  });

  inDemo("live readings are filtered, move on and can be paused", "#/live", async (page) => {
    await until("100 rows", async () => (await column(page, 1)).length === 100);
    await looksRight(page, "live");
    await page.getByLabel("Source").selectOption("tanks");
    await page.getByLabel("Device").fill("2");
    await lists(page, 2, Array(100).fill("2"));
    const [newest] = await column(page, 1);
    await until("a newer reading", async () => (await column(page, 1))[0] !== newest);
    await page.getByRole("button", { name: "Pause" }).click();
    const times = await column(page, 1);
    assert.equal(new Set(times).size, 100);
    await page.waitForTimeout(3000);
    assert.deepEqual(await column(page, 1), times);
    assert.ok(page.url().endsWith("#/live?source=tanks&device=2"));
  });

  // Not in the demo: its frames hold the time, and a sync byte in that cuts their dead letters short.
  test(`${size}: a dead letter opens in the workbench with its source's format, and costs no draft`, async (t) => {
    const gateway = await Gateway.own({ format: "native" });
    t.after(() => gateway.remove());
    for (const filler of ["01", "02"]) await gateway.send(Buffer.from(`ed6e0019${filler.repeat(25)}`, "hex"));
    await withPage(browser, options, async (page) => {
      await page.goto(`${gateway.url}#/workbench`);
      await page.getByLabel("Bytes").fill("a5 07 09 c4 00 b9 32");
      for (const index of [0, 1]) {
        await goTo(page, "Dead letters");
        await page.getByLabel("Reason").selectOption("checksum");
        await sees(page, "bad checksum");
        await looksRight(page, "dead-letters");
        await page.getByRole("link", { name: "Open in the workbench" }).nth(index).click();
        await sees(page, /checksum: stored 0x\w{8}, computed/);
        assert.match(await page.getByLabel("Format", { exact: true }).inputValue(), /CRC-32\/ISO-HDLC/);
      }
      await page.getByRole("button", { name: "Back to the earlier draft" }).click();
      await sees(page, "1 frame, 1 reading");
    });
  });

  inDemo("the workbench marks, suggests, keeps and downloads", "#/workbench", async (page) => {
    const editor = page.getByLabel("Format", { exact: true });
    await sees(page, "level_m 2.5");
    assert.equal(await page.getByTitle("level_m = 2.5").innerText(), "09 c4");
    await looksRight(page, "workbench");
    const example = await editor.inputValue();
    await editor.fill(example.replace('"u16"', '"u61"'));
    await page.getByRole("button", { name: /^Line 11: .*u61/ }).click();
    assert.equal(await page.locator(".gutter mark").textContent(), "11\n");
    await looksRight(page, "mistake");
    const edited = example.replace("sum8", "xor8");
    await editor.fill(edited);
    await page.reload();
    await sees(page, /checksum = \{ algorithm = "sum8"/);
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("link", { name: "Download" }).click()]);
    assert.deepEqual([download.suggestedFilename(), readFileSync(await download.path(), "utf8")], ["tank.toml", edited]);
    await page.getByLabel("Bytes").fill("$GPRMC,123519,A,4807.038,N,01131.000,E,022.4,084.4,230394,003.1,W*6A\n");
    await page.getByRole("button", { name: "nmea0183: 1 reading" }).click();
    await sees(page, "speed_kn 22.4");
    await looksRight(page, "text");
    const shared = await page.getByRole("link", { name: "Link to this draft" }).getAttribute("href");
    await withPage(browser, options, (other) => other.goto(demo.url + shared).then(() => sees(other, "speed_kn 22.4")));
  });

  test(`${size}: no data yet, a problem, and an agent that goes and comes back`, async (t) => {
    const upstream = `type = "mqtt"\nurl = "mqtt://127.0.0.1:${await freePort()}"`;
    const gateway = await Gateway.own({ upstream, web: 'password_file = "password"' });
    t.after(() => gateway.remove());
    await withPage(browser, { ...options, httpCredentials: { username: "admin", password: "sesame" } }, async (page) => {
      await page.goto(`${gateway.url}#/device?id=7`);
      await sees(page, "No values");
      for (const [screen, words] of [["Live", "Waiting for readings"], ["Dead letters", "No dead letters"], ["Devices", "No device yet"]]) {
        await goTo(page, screen);
        await sees(page, words);
      }
      await looksRight(page, "empty");
      await gateway.send(object("7", 10, { level_m: 1.5 }));
      await sees(page, "level_m 1.5 m");
      await goTo(page, "Overview");
      await page.getByRole("listitem").filter({ hasText: /upstream cloud/ }).waitFor();
      await sees(page, /backlog\s*1\s*oldest/);
      await looksRight(page, "problem");
      await gateway.stop();
      await sees(page, "The agent has not answered since");
      await looksRight(page, "gone");
      await gateway.start();
      await page.getByRole("alert").waitFor({ state: "hidden" });
    });
  });
}

test("text from a device stays text, and a large integer keeps its digits", async (t) => {
  const [gateway, markup] = [await Gateway.own(), '<img src=x onerror="alert(1)">&#/?'];
  t.after(() => gateway.remove());
  await gateway.send(`${object(markup, 10, { [markup]: `${markup}\u202e` }).slice(0, -1)},"big":18446744073709551615} ${markup}`);
  await withPage(browser, SIZES.desktop, async (page) => {
    await page.goto(`${gateway.url}#/devices`);
    await page.getByRole("link", { name: markup }).click();
    await page.getByRole("heading", { name: `Device ${markup}` }).waitFor();
    await sees(page, `${markup}\\u{202e}`);
    await sees(page, "18446744073709551615");
    for (const screen of ["Live", "Dead letters"]) {
      await goTo(page, screen);
      await page.getByRole("heading", { name: screen }).first().waitFor();
      await sees(page, markup);
      assert.equal(await page.locator("main img").count(), 0);
    }
  });
});

test("the keyboard turns the pages of many devices, and keeps its place through a refresh", async (t) => {
  const gateway = await Gateway.own({ format: "native" });
  t.after(() => gateway.remove());
  gateway.cli("simulate", "--to", `127.0.0.1:${gateway.port}`, "--devices", "5000", "--count", "20000", "--rate", "0");
  await withPage(browser, SIZES.desktop, async (page) => {
    await page.goto(gateway.url);
    for (const key of ["Tab", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
    await sees(page, "5,000 devices, page 1 of 100");
    await page.getByRole("button", { name: "Next" }).press("Enter");
    await lists(page, 1, Array.from({ length: 50 }, (_, index) => 51 + index));
    await page.keyboard.press("Shift+Tab");
    await page.keyboard.press("Shift+Tab");
    const [heard] = await column(page, 2);
    await until("a refresh", async () => (await column(page, 2))[0] !== heard);
    await page.keyboard.press("Enter");
    await page.getByRole("heading", { name: "Device 100" }).waitFor();
    await sees(page, "values[2]");
  });
});
