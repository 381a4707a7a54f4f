// The notifications that nobody asked for: a lost chat, a first run, and a chatbak that does not answer.

const vscode = require("vscode");
const { explainFailure } = require("./advice");
const { appOf, isFirstRun, lostChats, state } = require("./state");
const { count, keyOf, titleOf } = require("./words");

const MOST_NAMED = 3;

/** Tell of each thing once. `memory` is shared by all windows. @param {vscode.Memento} memory */
function raiseAlerts(memory) {
  /** @type {string | undefined} */
  let toldFailure;
  return state.onChange(() => {
    if (state.failure?.message !== toldFailure) void explainFailure();
    toldFailure = state.failure?.message;
    if (!state.glance) return;
    if (isFirstRun() && !memory.get("offeredSetup")) {
      void memory.update("offeredSetup", true);
      void offer("Your AI chats are not backed up yet.", { "Set Up Backups": "setup" });
    }
    const [lost, told] = [lostChats(), new Set(memory.get("announced", /** @type {string[]} */ ([])))];
    void memory.update("announced", lost.map(keyOf));
    announce(lost.filter((chat) => !told.has(keyOf(chat))));
  });
}

/** @param {Chat[]} lost */
function announce(lost) {
  if (lost.length === 1) {
    const [chat] = lost;
    const message = `The ${appOf(chat.tool)} chat “${titleOf(chat)}” is lost (${chat.change}).`;
    void offer(message, { Restore: "restore", Read: "open", "I Deleted It": "dismiss" }, { chat });
  } else if (lost.length) {
    const names = lost.slice(0, MOST_NAMED).map((chat) => `“${titleOf(chat)}”`);
    const more = lost.length > MOST_NAMED ? ` and ${lost.length - MOST_NAMED} more` : "";
    const message = `${count(lost.length, "chat")} are lost: ${names.join(", ")}${more}.`;
    void offer(message, { Restore: "restoreAll", Show: "chats.focus" });
  }
}

/**
 * Show a message as an error, since only those stay until they are answered.
 * @param {string} message
 * @param {Record<string, string>} commands The command behind each button.
 * @param {Subject} [subject]
 */
async function offer(message, commands, subject) {
  const answer = await vscode.window.showErrorMessage(message, ...Object.keys(commands));
  if (answer) await vscode.commands.executeCommand(`chatbak.${commands[answer]}`, subject);
}

module.exports = { raiseAlerts };
