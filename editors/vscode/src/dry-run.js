// The command "Dry-run this script".

const { spawn } = require("node:child_process");
const path = require("node:path");
const vscode = require("vscode");
const { SHAPESAFE, complaintAbout, folderOf, pythonFor } = require("./python");

const SEVERITIES = {
  error: vscode.DiagnosticSeverity.Error,
  warning: vscode.DiagnosticSeverity.Warning,
  note: vscode.DiagnosticSeverity.Information,
};

class DryRuns {
  #problems = vscode.languages.createDiagnosticCollection("shapesafe run");
  #output = vscode.window.createOutputChannel("shapesafe run");
  #edits = vscode.workspace.onDidChangeTextDocument((edit) => this.#follow(edit));
  #process;

  dispose() {
    this.#process?.kill("SIGINT");
    vscode.Disposable.from(this.#problems, this.#output, this.#edits).dispose();
  }

  async run(uri = currentScript()) {
    await vscode.workspace.saveAll();
    if (uri?.scheme !== "file") {
      return void vscode.window.showErrorMessage(
        "Save the script to a file, and dry-run it again.",
      );
    }
    const python = await pythonFor(uri);
    const complaint = await complaintAbout(python, "shapesafe");
    if (complaint) {
      return void vscode.window.showErrorMessage(complaint);
    }
    const settings = vscode.workspace.getConfiguration("shapesafe.run", uri);
    const words = [...settings.get("options"), uri.fsPath, ...settings.get("arguments")];
    const folder = folderOf(uri) ?? path.dirname(uri.fsPath);
    const title = `Dry-running ${path.basename(uri.fsPath)}`;
    const result = await vscode.window.withProgress(
      { location: vscode.ProgressLocation.Notification, title, cancellable: true },
      (_, token) => this.#launch(python, words, folder, token),
    );
    if (result) await this.#show(result, folder);
  }

  /** Resolves to undefined if the run is cancelled, or a newer one takes its place. */
  #launch(python, words, cwd, token) {
    this.#process?.kill("SIGINT");
    this.#problems.clear();
    this.#output.clear();
    const command = [...SHAPESAFE, "run", "--output", "json", ...words];
    const child = (this.#process = spawn(python, command, { cwd }));
    const result = { stdout: "", lastWords: "" };
    child.stdout.setEncoding("utf8").on("data", (text) => (result.stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text) => {
      this.#output.append(text);
      result.lastWords = text.trim().split("\n").at(-1) || result.lastWords;
    });
    token.onCancellationRequested(() => child.kill("SIGINT"));
    return new Promise((resolve, reject) => {
      child.on("error", reject).on("close", () => resolve(child.killed ? undefined : result));
    });
  }

  async #show({ stdout, lastWords }, folder) {
    const rows = stdout
      .split("\n")
      .filter((line) => line.startsWith("{"))
      .map((line) => JSON.parse(line));
    const summary = rows.pop()?.summary;
    if (!summary) {
      this.#output.show(true);
      return void vscode.window.showErrorMessage(lastWords);
    }
    for (const finding of rows) {
      const document = await documentOf(finding, folder);
      const earlier = this.#problems.get(document.uri) ?? [];
      this.#problems.set(document.uri, [...earlier, diagnosticOf(finding, document)]);
    }
    if (rows.length) await vscode.commands.executeCommand("workbench.actions.view.problems");
    const steps = `${summary.steps_run} steps run, ${summary.steps_skipped} skipped`;
    vscode.window.showInformationMessage(`Dry run ${summary.status}: ${steps}.`);
  }

  /** A finding moves with its line, and goes when that line is edited. */
  #follow({ document, contentChanges }) {
    let kept = this.#problems.get(document.uri) ?? [];
    if (!kept.length) return;
    for (const { range, text } of contentChanges) {
      const shift = text.split("\n").length - 1 - (range.end.line - range.start.line);
      const keepsLast =
        range.end.character === 0 && (text ? text.endsWith("\n") : range.start.character === 0);
      kept = kept.flatMap((problem) => {
        const { start, end } = problem.range;
        if (start.line < range.start.line) return [problem];
        if (start.line < range.end.line + !keepsLast) return [];
        problem.range = new vscode.Range(start.translate(shift), end.translate(shift));
        return [problem];
      });
    }
    this.#problems.set(document.uri, kept);
  }
}

function currentScript() {
  const uri = vscode.window.activeTextEditor?.document.uri;
  return uri?.scheme === "file" ? uri : vscode.window.activeNotebookEditor?.notebook.uri;
}

async function documentOf(finding, folder) {
  const uri = vscode.Uri.file(path.resolve(folder, finding.file));
  if (finding.cell) {
    return (await vscode.workspace.openNotebookDocument(uri)).cellAt(finding.cell - 1).document;
  }
  // A finding can name code that has no file, such as a module that was not found.
  return vscode.workspace.openTextDocument(uri).then(undefined, () => ({ uri, lineCount: 0 }));
}

function diagnosticOf(finding, document) {
  const row = finding.line - 1;
  const line = row < document.lineCount ? document.lineAt(row).text : "";
  // shapesafe counts characters, and the editor UTF-16 units.
  const start = [...line].slice(0, finding.column - 1).join("").length;
  const range = new vscode.Range(row, start, row, Math.max(start, line.trimEnd().length));
  const message = [finding.message, ...(finding.details ?? [])].join("\n");
  const diagnostic = new vscode.Diagnostic(range, message, SEVERITIES[finding.severity]);
  return Object.assign(diagnostic, { source: "shapesafe run", code: finding.code });
}

module.exports = { DryRuns };
