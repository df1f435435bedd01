// Starts `shapesafe lsp` in the selected Python environment, and again when that changes.

const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");
const { DryRuns } = require("./dry-run");
const { SHAPESAFE, complaintAbout, folderOf, onDidChangePython, pythonFor } = require("./python");

const DOCUMENTS = ["file", "untitled", "vscode-notebook-cell"].map((scheme) => ({
  scheme,
  language: "python",
}));

let client;
let restarting = Promise.resolve();

async function activate(context) {
  const outputChannel = vscode.window.createOutputChannel("shapesafe", { log: true });
  const runs = new DryRuns();
  // One at a time, or two changes in a row would leave two servers running.
  const restart = () => {
    restarting = restarting
      .then(() => start(outputChannel, restart))
      .catch((error) => outputChannel.error(error));
  };
  context.subscriptions.push(
    outputChannel,
    runs,
    vscode.commands.registerCommand("shapesafe.dryRun", (uri) => runs.run(uri)),
    vscode.commands.registerCommand("shapesafe.restart", restart),
    await onDidChangePython(restart),
  );
  restart();
}

async function start(outputChannel, restart) {
  await deactivate();
  const command = await pythonFor(vscode.workspace.workspaceFolders?.[0]?.uri);
  const complaint = await complaintAbout(command, "shapesafe.editor, pygls");
  if (complaint) {
    vscode.window.showWarningMessage(complaint, "Try again").then((choice) => choice && restart());
    return;
  }
  const server = { command, args: [...SHAPESAFE, "lsp"], options: { cwd: folderOf() } };
  client = new LanguageClient("shapesafe", server, { documentSelector: DOCUMENTS, outputChannel });
  await client.start();
}

async function deactivate() {
  const old = client;
  client = undefined;
  if (old?.isRunning()) await old.dispose();
}

module.exports = { activate, deactivate };
