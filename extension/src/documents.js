// Chats as read-only text files, for the editor's diff view and for attaching. Nothing is put on the disk.

const vscode = require("vscode");
const chatbak = require("./chatbak");
const { count, fileNameOf, keyOf, moment, titleOf } = require("./words");

const SCHEME = "chatbak";
/** By purpose, the options of `show`. What is attached goes to a model's provider, so it is masked. */
const OPTIONS = { compare: ["--no-redact"], attach: ["--redact", "--no-tools", "--no-thinking"] };

/** @param {Subject} subject @param {keyof OPTIONS} purpose */
function uriOf({ chat, snapshot = "best" }, purpose) {
  const name = Buffer.from(keyOf(chat)).toString("hex");
  return vscode.Uri.from({
    scheme: SCHEME,
    path: `/${purpose}/${name}/${snapshot}/${fileNameOf(chat)}.chatbak`,
  });
}

/** @param {vscode.Uri} uri */
async function readFile(uri) {
  const [, purpose, name = "", snapshot] = uri.path.split("/");
  const options = ["--format=text", ...(purpose === "compare" ? OPTIONS.compare : OPTIONS.attach)];
  if (snapshot !== "best") options.push(`--snapshot=${snapshot}`);
  return Buffer.from(await chatbak.render(Buffer.from(name, "hex").toString(), options));
}

function provideDocuments() {
  const refuse = () => {
    throw vscode.FileSystemError.NoPermissions();
  };
  /** @type {vscode.FileSystemProvider} */
  const provider = {
    readFile,
    // A chat can have grown at any time, so no earlier reading may be reused.
    stat: () => ({ type: vscode.FileType.File, ctime: 0, mtime: Date.now(), size: 0 }),
    readDirectory: () => [],
    watch: () => vscode.Disposable.from(),
    onDidChangeFile: new vscode.EventEmitter().event,
    ...{ createDirectory: refuse, writeFile: refuse, delete: refuse, rename: refuse },
  };
  return vscode.workspace.registerFileSystemProvider(SCHEME, provider, {
    isReadonly: true,
    isCaseSensitive: true,
  });
}

/** Open two versions of a chat in the diff view. If it has more, the user chooses. @param {Subject} subject */
async function compare({ chat }) {
  /** @type {{versions: Chat[]}} */
  const { versions } = await chatbak.json(["snapshots", `--chat=${keyOf(chat)}`]);
  if (versions.length < 2) {
    void vscode.window.showInformationMessage(`There is only one version of “${titleOf(chat)}”.`);
    return;
  }
  const items = versions.map((version) => ({
    label: version.saved ? moment(version.saved) : "Now",
    description: count(version.messages, "message"),
    uri: uriOf({ chat, snapshot: version.snapshot ?? "now" }, "compare"),
  }));
  const choose = (/** @type {typeof items} */ some, /** @type {string} */ title) =>
    some.length === 1 ? some[0] : vscode.window.showQuickPick([...some].reverse(), { title });
  const earlier = await choose(items.slice(0, -1), "The earlier version");
  const later = earlier && (await choose(items.slice(items.indexOf(earlier) + 1), "The later version"));
  if (!earlier || !later) return;
  const title = `${titleOf(chat)} (${earlier.label} ↔ ${later.label})`;
  await vscode.commands.executeCommand("vscode.diff", earlier.uri, later.uri, title);
}

module.exports = { compare, provideDocuments, uriOf };
