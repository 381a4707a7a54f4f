// The entry point. It connects the commands and views, and waits for nothing.

const vscode = require("vscode");
const { dismiss, exportChat, restore } = require("./actions");
const { showAdvice } = require("./advice");
const { raiseAlerts } = require("./alerts");
const { continueChat } = require("./continue");
const { compare, provideDocuments } = require("./documents");
const { keepJobsIn } = require("./jobs");
const { editNickname, editTags } = require("./labels");
const { attach, joinChat } = require("./participant");
const { carryOut, reportJobsLeft } = require("./plans");
const { chatInView, read } = require("./reader");
const { saveOnBlur, setUp, snapshot } = require("./saving");
const { pickChat, pickChatAbout } = require("./search");
const { showSidebar } = require("./sidebar");
const { refresh, state } = require("./state");
const { showStatusBar } = require("./status-bar");
const { messageOf } = require("./words");

const MINUTE_MS = 60_000;

/**
 * Make a command that acts on the row that was clicked, the chat in view, or else one that the user picks.
 * @param {(subject: Subject) => unknown} act
 */
function onChat(act) {
  return async (/** @type {any} */ given) => {
    const subject = given?.chat ? given : (chatInView() ?? (await pickChat()));
    if (subject) await act(subject);
  };
}

/** @param {Subject | undefined} subject */
const readIfPicked = (subject) => subject && read(subject);

/** @type {Record<string, (argument?: any) => unknown>} */
const COMMANDS = {
  status: showAdvice,
  refresh,
  setup: setUp,
  snapshot,
  search: async () => readIfPicked(await pickChat()),
  chatsAboutFile: async (uri = vscode.window.activeTextEditor?.document.uri) =>
    uri && readIfPicked(await pickChatAbout(uri)),
  restoreAll: () => carryOut("Restore", ["restore"]),
  undo: () => carryOut("Undo", ["undo"]),
  open: onChat(read),
  restore: onChat(restore),
  continue: onChat(continueChat),
  compare: onChat(compare),
  attach: onChat(attach),
  nickname: onChat(editNickname),
  tag: onChat(editTags),
  export: onChat(exportChat),
  dismiss: onChat(dismiss),
};

/** @param {string} name @param {(argument?: any) => unknown} run */
function register(name, run) {
  return vscode.commands.registerCommand(`chatbak.${name}`, async (argument) => {
    try {
      await run(argument);
    } catch (error) {
      void vscode.window.showErrorMessage(messageOf(error));
    }
  });
}

/** Refresh if the user is here, and the last refresh is older than this. @param {number} minutes */
function refreshAfter(minutes) {
  if (vscode.window.state.focused && Date.now() - state.askedAt >= minutes * MINUTE_MS) void refresh();
}

/** @param {vscode.ExtensionContext} context */
function activate(context) {
  keepJobsIn(context.globalStorageUri.fsPath);
  const clock = setInterval(refreshAfter, MINUTE_MS, 5);
  context.subscriptions.push(
    ...Object.entries(COMMANDS).map(([name, run]) => register(name, run)),
    showStatusBar(),
    showSidebar(),
    provideDocuments(),
    joinChat(),
    raiseAlerts(context.globalState),
    saveOnBlur(context.globalState),
    vscode.window.onDidChangeWindowState(() => refreshAfter(1)),
    vscode.workspace.onDidChangeWorkspaceFolders(refresh),
    vscode.workspace.onDidChangeConfiguration(
      (change) => change.affectsConfiguration("chatbak") && refresh(),
    ),
    { dispose: () => clearInterval(clock) },
  );
  void refresh().then(reportJobsLeft);
}

module.exports = { activate };
