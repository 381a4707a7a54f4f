// The commands of a chat's menu that need no view of their own.

const os = require("node:os");
const path = require("node:path");
const vscode = require("vscode");
const chatbak = require("./chatbak");
const { carryOut } = require("./plans");
const { refresh } = require("./state");
const { fileNameOf, inert, keyOf, titleOf } = require("./words");

const FORMATS = { Markdown: ["md"], HTML: ["html"], JSON: ["json"], Text: ["txt"] };

/** @param {Subject} subject */
function restore({ chat, snapshot }) {
  const source = snapshot && snapshot !== "now" ? [snapshot] : [];
  return carryOut("Restore", ["restore", ...source, `--chat=${keyOf(chat)}`]);
}

/** @param {Subject} subject */
async function dismiss({ chat }) {
  await chatbak.json(["dismiss", keyOf(chat)]);
  void refresh();
  const message = `“${titleOf(chat)}” no longer counts as lost. The snapshots keep it.`;
  if (await vscode.window.showInformationMessage(message, "Undo")) {
    await chatbak.json(["dismiss", "--undo", keyOf(chat)]);
    void refresh();
  }
}

/** @param {Subject} subject */
async function exportChat({ chat, snapshot }) {
  const defaultUri = vscode.Uri.file(path.join(os.homedir(), `${fileNameOf(chat)}.md`));
  const file = await vscode.window.showSaveDialog({ title: "Export Chat", defaultUri, filters: FORMATS });
  if (!file) return;
  if (file.scheme !== "file") throw new Error(`Choose a place on ${os.hostname()}, where chatbak runs.`);
  const version = snapshot ? [`--snapshot=${snapshot}`] : [];
  // The dialog has asked about a file that is in the way.
  const { chats, warnings } = await chatbak.json([
    "export",
    `--to=${file.fsPath}`,
    "--overwrite",
    ...version,
    keyOf(chat),
  ]);
  if (!chats.length) throw new Error(`Nothing was exported. ${warnings.join(" ")}`);
  if (await vscode.window.showInformationMessage(inert(`Exported to ${chats[0].path}`), "Open")) {
    await vscode.window.showTextDocument(vscode.Uri.file(chats[0].path));
  }
}

module.exports = { dismiss, exportChat, restore };
