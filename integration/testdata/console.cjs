// Uses the console as an operator would, by keyboard, on a fleet of 1,000 nodes.
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const { CHROMIUM, GATEWAY, CREDENTIAL, RECEIPT, SCREENSHOTS, ATTESTGATE } = process.env;
const markup = `<img src=x onerror="window.ran=1"><b id=planted>`;

async function check(page) {
  const press = async (...keys) => { for (const key of keys) await page.keyboard.press(key); };
  const focused = () => page.evaluate(() => document.activeElement.getAttribute("aria-label") ?? document.activeElement.textContent);
  const shows = (text) => page.getByText(text).first().waitFor();
  const picture = (name) => SCREENSHOTS && page.screenshot({ path: `${SCREENSHOTS}/${name}.png` });
  const enter = async (text) => { await page.keyboard.insertText(text.trim()); await press("Enter"); };

  await page.goto(GATEWAY);
  await shows("Sign in");
  await enter("wrong");
  await shows("one of this gateway's credentials");
  await enter(CREDENTIAL);
  await shows("997 pending");
  assert.equal(await page.locator(".tile").count(), 1000);
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "the page is wider than the window");
  await picture("fleet");

  // Each pool is one stop, and a change does not move the keyboard.
  await press("Tab", "Tab", "Tab", "Tab", "End", "ArrowLeft");
  assert.match(await focused(), /^spare-995: pending/);
  await press("Shift+Tab", "ArrowRight");
  assert.match(await focused(), /^gpu-2: denied \(measurement_mismatch\)/);
  execFileSync(ATTESTGATE, ["nodes", "drain", "gpu-3"]);
  await shows("1 draining");
  await press("Enter");
  await shows("Beside image inference");
  assert.match(await page.locator("tr", { hasText: "differs" }).innerText(), /PCR 4\s+[0-9a-f]{64}\s+[0-9a-f]{64}/);
  assert.match(await page.locator("section", { hasText: "History" }).innerText(), /denied[^]*admitted/);
  await picture("node");

  await page.getByRole("link", { name: "Vendors and latency" }).press("Enter");
  await shows("nvidia_rim: closed");
  assert.equal(await page.getByRole("img").count(), 3);
  assert.ok(await page.locator("circle").count() > 0, "no attestation is charted");
  await picture("vendors");

  await page.getByRole("link", { name: "Models" }).press("Enter");
  await shows("llama@1");
  await picture("models");

  await page.getByRole("link", { name: "Receipts" }).press("Enter");
  await shows("The id in the header");
  await press("Tab");
  await enter(RECEIPT);
  await shows("Its signatures and the hardware's evidence verify");
  assert.match(await page.locator("section", { hasText: "Chain" }).innerText(), /not complete[^]*prefill\s+gpu-1/);
  await picture("receipts");

  // The gateway refuses such a name, so it is put into the gateway's answers.
  await page.route("**/v1/admin/nodes**", async (route) => {
    const response = await route.fetch({ url: route.request().url().replace(/nodes\/.*/, "nodes/gpu-2") });
    await route.fulfill({ response, body: (await response.text()).replace(/gpu-2|PCR 4|h100-eu/g, JSON.stringify(markup).slice(1, -1)) });
  });
  for (const [hash, text] of [["fleet", `✕ ${markup}`], [`node/${encodeURIComponent(markup)}`, `${markup} of image`], [`receipts/${encodeURIComponent(markup)}`, "want a receipt's id"]]) {
    await page.goto(`${GATEWAY}/ui/#/${hash}`);
    await shows(text);
    assert.equal(await page.locator("main img, #planted").count(), 0);
  }
  assert.equal(await page.evaluate(() => window.ran), undefined);
  await page.unrouteAll({ behavior: "ignoreErrors" });
}

async function main() {
  // No name resolves, so the browser reaches nothing but the gateway.
  const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
  try {
    const page = await browser.newPage({ ignoreHTTPSErrors: true, viewport: { width: 1280, height: 900 } });
    const faults = [];
    page.setDefaultTimeout(60000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (r) => (!r.url().startsWith(GATEWAY) || r.method() !== "GET") && faults.push(`${r.method()} ${r.url()}`));
    await check(page).catch(async (error) => {
      console.error(faults, (await page.innerText("body")).slice(0, 3000));
      throw error;
    });
    assert.deepEqual(faults, []);
    console.log("every page was checked");
  } finally {
    await browser.close();
  }
}

main();
