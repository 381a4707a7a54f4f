// What VS Code in a browser lacks: an assistant, which here notes what is attached, and a command to quit.
const fs = require("node:fs");
const os = require("node:os");
const vscode = require("vscode");

const note = (name, text) => fs.writeFileSync(`${os.homedir()}/${name}`, text);

exports.activate = () => {
  const limits = { maxInputTokens: 1e5, maxOutputTokens: 1e4, capabilities: { toolCalling: true } };
  vscode.lm.registerLanguageModelChatProvider("copilot", {
    provideLanguageModelChatInformation: () => [
      { id: "echo", name: "Echo", family: "echo", version: "1", isDefault: true, isUserSelectable: true, ...limits },
    ],
    provideLanguageModelChatResponse: async () => {},
    provideTokenCount: async () => 1,
  });
  vscode.chat.createChatParticipant("tests.echo", async ({ references }, _context, stream) => {
    const files = references.filter(({ value }) => value instanceof vscode.Uri);
    const documents = await Promise.all(files.map(({ value }) => vscode.workspace.openTextDocument(value)));
    note("attached", documents.map((document) => document.getText()).join(""));
    stream.markdown("I have read it.");
  });
  vscode.commands.registerCommand("workbench.action.quit", () => note("asked to quit", ""));
};
