// Which Python to run, and whether it has what we need.

const { execFile } = require("node:child_process");
const vscode = require("vscode");

// -P: a file of the project's that is named like a module of Python's must not be run.
const SHAPESAFE = ["-P", "-m", "shapesafe"];
const INSTALL = `-m pip install ".[lsp]"`;

async function environments() {
  const api = await vscode.extensions.getExtension("ms-python.python")?.activate();
  return api?.environments;
}

/** The setting, or else the Python extension's choice for this file or folder. */
async function pythonFor(uri) {
  const set = vscode.workspace.getConfiguration("shapesafe", uri).get("python");
  if (set) {
    return set.replace("${workspaceFolder}", folderOf(uri) ?? ".");
  }
  const api = await environments();
  const selected = await api?.resolveEnvironment(api.getActiveEnvironmentPath(uri));
  return selected?.executable.uri?.fsPath ?? (process.platform === "win32" ? "python" : "python3");
}

function folderOf(uri) {
  const own = uri && vscode.workspace.getWorkspaceFolder(uri);
  return (own ?? vscode.workspace.workspaceFolders?.[0])?.uri.fsPath;
}

async function onDidChangePython(listener) {
  return vscode.Disposable.from(
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("shapesafe.python")) listener();
    }),
    (await environments())?.onDidChangeActiveEnvironmentPath(listener) ?? { dispose() {} },
  );
}

/** What to tell the user if this Python cannot import the module; otherwise undefined. */
function complaintAbout(python, module) {
  const program = `import sys; sys.exit(3) if sys.version_info < (3, 11) else 0
sys.path[:] = filter(None, sys.path); import ${module}`;
  return new Promise((resolve) => {
    execFile(python, ["-c", program], { cwd: folderOf() }, (error) => {
      if (!error) {
        resolve(undefined);
      } else if (typeof error.code === "string") {
        resolve(
          `shapesafe cannot start ${python}. Select a Python interpreter, or set shapesafe.python.`,
        );
      } else if (error.code === 3) {
        resolve(`shapesafe needs Python 3.11 or later, and ${python} is older.`);
      } else {
        resolve(
          `shapesafe[lsp] is not installed. In your clone of shapesafe, run: ${python} ${INSTALL}`,
        );
      }
    });
  });
}

module.exports = { SHAPESAFE, complaintAbout, folderOf, onDidChangePython, pythonFor };
