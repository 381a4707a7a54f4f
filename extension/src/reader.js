// Shows a chat as chatbak's own HTML page, in the editor's colours. Nothing in it can run or load.

const fs = require("node:fs");
const path = require("node:path");
const vscode = require("vscode");
const chatbak = require("./chatbak");
const { keyOf, messageOf, titleOf } = require("./words");

// chatbak escapes every text. These two hold even if it did not.
const POLICY = `<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">`;
const LOCKED = { enableScripts: false, enableForms: false, enableCommandUris: false, localResourceRoots: [] };
const LONGEST_TAB = 40;

/** @type {vscode.WebviewPanel | undefined} */
let panel;
/** @type {Subject | undefined} */
let shown;

/** Show a chat, in place of the one before. @param {Subject} subject */
async function read(subject) {
  shown = subject;
  const place = { viewColumn: vscode.ViewColumn.Active, preserveFocus: true };
  if (!panel) {
    panel = vscode.window.createWebviewPanel("chatbak.reader", "", place, {
      ...LOCKED,
      enableFindWidget: true,
    });
    panel.onDidDispose(() => (panel = shown = undefined));
  }
  const title = titleOf(subject.chat);
  panel.title = title.length > LONGEST_TAB ? `${title.slice(0, LONGEST_TAB)}…` : title;
  panel.webview.html = themed("<p>Reading…</p>");
  panel.reveal(undefined, true);
  const options = [
    "--format=html",
    "--no-redact",
    ...(subject.snapshot ? [`--snapshot=${subject.snapshot}`] : []),
  ];
  const page = await chatbak.render(keyOf(subject.chat), options).catch((error) => {
    void vscode.window.showErrorMessage(messageOf(error));
    return "<p>This chat could not be read.</p>";
  });
  if (panel && shown === subject) panel.webview.html = themed(page);
}

/** @param {string} page */
function themed(page) {
  const theme = fs.readFileSync(path.join(__dirname, "..", "media", "reader.css"), "utf8");
  return `<!doctype html>${POLICY}${page}<style>${theme}</style>`;
}

/** Return the chat that the user is looking at, if any. */
function chatInView() {
  return panel?.active ? shown : undefined;
}

module.exports = { chatInView, read };
