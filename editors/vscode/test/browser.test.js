// The packaged extension in code-server, driven through Chromium. `make test-vscode` runs it.

const assert = require("node:assert");
const { execFileSync, spawn } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { after, afterEach, before, test } = require("node:test");
const { chromium } = require("playwright-core");

const { CODE_SERVER, CHROMIUM, PYTHON, VSIX, SCREENSHOT } = process.env;
const home = fs.mkdtempSync(path.join(os.tmpdir(), "shapesafe-"));
const project = path.join(home, "project");
const SETTINGS = {
  "workbench.startupEditor": "none",
  "workbench.colorTheme": "Default Light Modern",
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "chat.disableAIFeatures": true,
  "breadcrumbs.enabled": false,
  "editor.minimap.enabled": false,
  "editor.stickyScroll.enabled": false,
  "editor.inlayHints.maximumLength": 0,
  "editor.occurrencesHighlight": "off",
  "editor.hover.above": false,
  "editor.quickSuggestions": { other: "off" },
  "extensions.ignoreRecommendations": true,
  "files.autoSave": "off",
  "remote.autoForwardPorts": false,
};
let server, browser, page;

function prepare() {
  fs.cpSync(path.join(__dirname, "../../sample"), project, { recursive: true });
  const code = ["import torch\nrows = torch.ones(2, 3)", "product = rows @ rows"];
  const cells = code.map((source) => ({ cell_type: "code", source, metadata: {}, outputs: [] }));
  const notebook = {
    cells,
    metadata: { language_info: { name: "python" } },
    nbformat: 4,
    nbformat_minor: 2,
  };
  fs.writeFileSync(path.join(project, "notes.ipynb"), JSON.stringify(notebook));
  fs.cpSync(
    path.join(__dirname, "python-stand-in"),
    path.join(home, "extensions/ms-python.python-1.0.0"),
    { recursive: true },
  );
  fs.mkdirSync(path.join(home, "data/User"), { recursive: true });
  fs.writeFileSync(path.join(home, "data/User/settings.json"), JSON.stringify(SETTINGS));
  execFileSync(PYTHON, ["-m", "venv", "--without-pip", path.join(home, "bare")]);
}

function startServer() {
  const options = [
    ...["--config", path.join(home, "config.yaml"), "--user-data-dir", path.join(home, "data")],
    ...["--extensions-dir", path.join(home, "extensions")],
  ];
  const INTERPRETERS = JSON.stringify([path.join(home, "bare/bin/python"), PYTHON]);
  const env = { ...process.env, INTERPRETERS, EXTENSIONS_GALLERY: "{}", XDG_DATA_HOME: home };
  env.PATH = `${path.dirname(CODE_SERVER)}${path.delimiter}${env.PATH}`; // It needs its own Node.js.
  execFileSync(CODE_SERVER, [...options, "--install-extension", VSIX], { env });
  options.push("--auth", "none", "--bind-addr", "127.0.0.1:0", "--disable-workspace-trust");
  options.push("--disable-telemetry", "--disable-update-check");
  server = spawn(CODE_SERVER, options, { env, detached: true });
  return new Promise((resolve, reject) => {
    server.on("exit", reject).stdout.on("data", (text) => {
      const address = /http:\/\/127\.0\.0\.1:\d+/.exec(text);
      if (address) resolve(address[0]);
    });
  });
}

before(async () => {
  prepare();
  const address = await startServer();
  const args = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"];
  browser = await chromium.launch({ executablePath: CHROMIUM, args });
  page = await browser.newPage({ viewport: { width: 1080, height: 700 }, deviceScaleFactor: 2 });
  page.setDefaultTimeout(60_000);
  await page.route(
    (url) => url.hostname !== "127.0.0.1",
    (route) => route.abort(),
  );
  await page.goto(`${address}/?folder=${project}`);
  await page.getByRole("treeitem", { name: "model.py" }).waitFor();
});

afterEach(async (context) => {
  if (context.passed) return;
  await page.screenshot({ path: `${SCREENSHOT}.failure/screen.png` });
  fs.cpSync(path.join(home, "data/logs"), `${SCREENSHOT}.failure`, { recursive: true });
});

after(async () => {
  await browser?.close();
  if (server) process.kill(-server.pid, "SIGKILL");
  fs.rmSync(home, { recursive: true, force: true, maxRetries: 5 });
});

async function pick(text, label) {
  await page.keyboard.press("F1");
  await page.locator(".quick-input-box input").fill(text);
  if (label)
    await page.locator(".quick-input-list .monaco-list-row", { hasText: label }).first().click();
  else await page.keyboard.press("Enter");
  await page.locator(".quick-input-widget").waitFor({ state: "hidden" });
}

const command = (title) => pick(`>${title}`, title);
const line = (text) => page.locator(".view-line", { hasText: text }).first();
const problem = (text) =>
  page.locator(".markers-panel .monaco-list-row", { hasText: text }).first();
const notification = (text) => page.locator(".notification-list-item", { hasText: text }).first();

async function open(name, text) {
  await page.getByRole("treeitem", { name }).first().dblclick();
  await line(text).waitFor();
}

test("says what to install when the selected Python lacks the server", async () => {
  await open("model.py", "class Net");
  await notification(/bare\/bin\/python -m pip install "\.\[lsp\]"/).waitFor();
  await command("Notifications: Clear All Notifications");
});

test("starts in the Python that is selected next, and shows shapes", async () => {
  await command("Select the next interpreter");
  await line(/pooled:\sfloat\[batch,\s8,\s13,\s13\]/).waitFor();
});

test("reports a mistake in unsaved text, and offers to ignore it", async () => {
  await pick(":13:49");
  await page.keyboard.press("Delete");
  await page.keyboard.type("3");
  await line(/features:\sfloat\[batch,\s512\]/).waitFor();
  await page.locator(".squiggly-error").first().waitFor({ state: "attached" });
  await pick(":15:16");
  await command("Show or Focus Hover");
  const hover = page.locator(".monaco-hover", {
    hasText: "self.head expects 1352 features, got 512",
  });
  await hover.getByText("self.head = nn.Linear(1352, classes), line 9").waitFor();
  const [editor, box] = [
    await page.locator(".editor-instance").boundingBox(),
    await hover.boundingBox(),
  ];
  await page.screenshot({
    path: SCREENSHOT,
    clip: { ...editor, height: box.y + box.height + 8 - editor.y },
  });

  await page.keyboard.press("Escape");
  await command("Quick Fix");
  await page.locator(".action-widget", { hasText: "type: ignore[shape]" }).waitFor();
  await page.keyboard.press("Enter");
  await line(/self\.head\(features\).*#\stype:\signore\[shape\]/).waitFor();
  await page.locator(".squiggly-error").waitFor({ state: "detached" });
  await command("File: Revert File");
  await line(/features:\sfloat\[batch,\s1352\]/).waitFor();
});

test("puts a dry run's findings in the Problems panel, and its shapes in the text", async () => {
  await open("train.py", "DataLoader");
  await command("Dry-run this script");
  await problem(/checkpoints.*shapesafe run.*crash.*Ln 11/).waitFor();
  await notification("Dry run failed").waitFor();
  await line(/threes:\sfloat32\[5,\s3,\s28,\s28\]\s\(last\srun\)/).waitFor();
  assert.deepEqual(
    fs.readdirSync(project).filter((name) => name.includes("check")),
    [],
  );

  await command("Focus Active Editor Group");
  await pick(":1:1");
  await command("Insert Line Above");
  await problem(/crash.*Ln 12/).waitFor();
  await pick(":12:1");
  await page.keyboard.type("#");
  await problem("crash").waitFor({ state: "detached" });
});

test("checks a notebook's cells", async () => {
  await open("notes.ipynb", "product");
  await line(/rows:\sfloat32\[2,\s3\]/).waitFor();
  await problem(/`@`.*shape/).waitFor();
});
