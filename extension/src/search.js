// The quick picks that choose a chat: by words as they are typed, or by a file.

const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const vscode = require("vscode");
const chatbak = require("./chatbak");
const { appOf, state, withoutSubagents } = require("./state");
const { ago, dotted, folderName, labelsOf, line, messageOf, titleOf } = require("./words");

/** @typedef {vscode.QuickPickItem & {subject?: Subject}} Item */

const MOST_SHOWN = 50;
const PAUSE_IN_TYPING_MS = 200;

/** @param {string} words @param {number} limit @param {string[]} options @returns {Promise<Subject[]>} */
async function search(words, limit, ...options) {
  /** @type {{hits: Chat[]}} */
  const { hits } = await chatbak.json(["search", `--limit=${limit}`, ...options, "--", words]);
  // The words may be in an earlier version, such as the one before a retry.
  return hits.map((chat) => ({ chat, snapshot: chat.lost ? undefined : (chat.snapshot ?? "now") }));
}

/** @param {Chat} chat */
function factsOf(chat) {
  const used = ago(chat.updated ?? chat.created);
  return dotted(chat.lost && "lost", labelsOf(chat), appOf(chat.tool), folderName(chat.project), used);
}

/** @param {Subject} subject @returns {Item} */
function itemOf(subject) {
  const { chat } = subject;
  const label = `$(${chat.lost ? "warning" : "comment-discussion"}) ${titleOf(chat)}`;
  return {
    subject,
    label,
    description: factsOf(chat),
    detail: chat.snippet && line(chat.snippet),
    alwaysShow: true,
  };
}

/** Return the newest chats with this text in their titles, to show until chatbak answers. @param {string} typed */
function byTitle(typed) {
  const found = withoutSubagents(state.chats).filter((chat) =>
    chat.title.toLowerCase().includes(typed.toLowerCase()),
  );
  return found.slice(0, MOST_SHOWN).map((chat) => itemOf({ chat }));
}

/** @param {string} words @returns {Promise<Item[]>} */
async function byWords(words) {
  try {
    const found = await search(words, MOST_SHOWN);
    return found.length ? found.map(itemOf) : [{ label: "No chat has these words", alwaysShow: true }];
  } catch (error) {
    return [{ label: "$(error) The search failed", detail: line(messageOf(error)), alwaysShow: true }];
  }
}

/** Let the user choose any chat. @returns {Promise<Subject | undefined>} */
function pickChat() {
  /** @type {vscode.QuickPick<Item>} */
  const pick = vscode.window.createQuickPick();
  let isOpen = true;
  // One search runs at a time and is never stopped, since the first one builds the index.
  const keepUp = async () => {
    pick.busy = true;
    for (let asked; isOpen && asked !== pick.value;) {
      asked = pick.value;
      await sleep(PAUSE_IN_TYPING_MS);
      if (asked !== pick.value || !asked.trim()) continue;
      const items = await byWords(asked);
      if (asked === pick.value) pick.items = items;
    }
    pick.busy = false;
  };
  pick.placeholder = "Search the chats of every app, lost ones included";
  pick.matchOnDetail = true;
  pick.items = byTitle("");
  pick.onDidChangeValue((typed) => {
    pick.items = byTitle(typed.trim());
    if (!pick.busy) void keepUp();
  });
  pick.show();
  return new Promise((resolve) => {
    pick.onDidAccept(() => {
      if (!pick.selectedItems[0]?.subject) return;
      resolve(pick.selectedItems[0].subject);
      pick.hide();
    });
    pick.onDidHide(() => {
      isOpen = false;
      resolve(undefined);
      pick.dispose();
    });
  });
}

/** Let the user choose among the chats that edited or read a file or folder. @param {vscode.Uri} uri */
async function pickChatAbout(uri) {
  const name = line(path.posix.basename(uri.path));
  const items = chatbak.json(["chats", `--file=${uri.scheme === "file" ? uri.fsPath : uri.path}`]).then(
    /** @param {{chats: Chat[]}} found @returns {Item[]} */
    ({ chats }) =>
      chats.length
        ? chats.map((chat) => {
            const detail = chat.files?.map((use) => `${use.action} ${folderName(use.path)}`).join(", ");
            return { ...itemOf({ chat }), detail, alwaysShow: false };
          })
        : [{ label: `No chat edited or read ${name}` }],
  );
  return (
    await vscode.window.showQuickPick(items, { title: `Chats about ${name}`, matchOnDescription: true })
  )?.subject;
}

module.exports = { factsOf, pickChat, pickChatAbout, search };
