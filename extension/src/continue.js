// Goes on with a chat, in its own app or in another.

const os = require("node:os");
const vscode = require("vscode");
const chatbak = require("./chatbak");
const { applyIfAgreed, planOf, report } = require("./plans");
const { appOf, state } = require("./state");
const { inert, keyOf, titleOf } = require("./words");

/** Let the user choose an app: the chat's own first, and then those that have chats here. @param {Chat} chat */
async function pickApp(chat) {
  const used = new Set(state.chats.map(({ tool }) => tool));
  const rank = (/** @type {string} */ tool) => (tool === chat.tool ? 0 : used.has(tool) ? 1 : 2);
  const items = (state.glance?.apps ?? [])
    .map(({ tool, title }) => ({ tool, label: title, description: tool === chat.tool ? "its own app" : "" }))
    .sort((a, b) => rank(a.tool) - rank(b.tool));
  return (await vscode.window.showQuickPick(items, { title: `Continue “${titleOf(chat)}” in` }))?.tool;
}

/** @param {Subject} subject */
async function continueChat({ chat }) {
  const tool = await pickApp(chat);
  if (!tool) return;
  const args = ["continue", keyOf(chat), `--in=${tool}`];
  const plan = await planOf(args);
  /** @type {Continuation | undefined} */
  const ready = await (plan.actions.length ? applyIfAgreed("Continue", args, plan) : chatbak.json(args));
  if (!ready) return;
  if (ready.partial) report("Continue", ready);
  if (ready.file) await vscode.window.showTextDocument(vscode.Uri.file(ready.file), { preview: false });
  const buttons = ready.resume ? ["Start Anyway"] : [];
  const mayStart =
    !ready.advice || (await vscode.window.showInformationMessage(inert(ready.advice), ...buttons));
  if (ready.resume && mayStart) {
    const [name, ...shellArgs] = ready.resume;
    // Given a name that is not on the PATH, the editor would run the project's own file of that name.
    if (!ready.program)
      throw new Error(`The chat is ready, but there is no program \`${name}\` on the PATH.`);
    // A `file` URI opens the terminal on chatbak's side, also in a remote window.
    const cwd = vscode.Uri.file(ready.folder ?? os.homedir());
    vscode.window
      .createTerminal({
        name: appOf(tool),
        shellPath: ready.program,
        shellArgs,
        cwd,
        env: chatbak.variables,
        isTransient: true,
      })
      .show();
  }
}

module.exports = { continueChat };
