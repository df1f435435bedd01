const vscode = require("vscode");

exports.activate = () => {
  const pythons = JSON.parse(process.env.INTERPRETERS);
  const changed = new vscode.EventEmitter();
  vscode.commands.registerCommand("python.setInterpreter", () => {
    pythons.shift();
    changed.fire({ path: pythons[0] });
  });
  return {
    environments: {
      getActiveEnvironmentPath: () => ({ path: pythons[0] }),
      resolveEnvironment: async ({ path }) => ({ executable: { uri: vscode.Uri.file(path) } }),
      onDidChangeActiveEnvironmentPath: changed.event,
    },
  };
};
