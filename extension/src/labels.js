// Nicknames and tags.

const vscode = require("vscode");
const chatbak = require("./chatbak");
const { replaceChat } = require("./state");
const { keyOf, titleOf } = require("./words");

/** @param {string} text */
function tagsIn(text) {
  return text.split(/[\s,]+/).filter(Boolean);
}

/** Run a command that changes a chat's labels, and return the chat. @param {string[]} args @returns {Promise<Chat>} */
async function relabel(...args) {
  const { chats } = await chatbak.json(args);
  replaceChat(chats[0]);
  return chats[0];
}

/** @param {string} chat A name that chatbak takes. @param {string} name Empty to remove it. */
function setNickname(chat, name) {
  return name ? relabel("nickname", "--", chat, name) : relabel("nickname", "--remove", "--", chat);
}

/** @param {"add" | "remove"} action @param {string} chat @param {string[]} tags */
function changeTags(action, chat, tags) {
  return relabel("tag", action, "--", chat, ...tags);
}

/** @param {Subject} subject */
async function editNickname({ chat }) {
  const prompt = "A name that works in place of the chat's id. Leave it empty for none.";
  const name = await vscode.window.showInputBox({
    title: `Nickname of “${titleOf(chat)}”`,
    prompt,
    value: chat.nickname ?? "",
  });
  return name === undefined ? undefined : setNickname(keyOf(chat), name.trim());
}

/** @param {Subject} subject */
async function editTags({ chat }) {
  const before = chat.tags ?? [];
  const value = before.map((tag) => `${tag} `).join("");
  const title = `Tags of “${titleOf(chat)}”`;
  const prompt = "Put spaces between tags.";
  const typed = await vscode.window.showInputBox({
    title,
    prompt,
    value,
    valueSelection: [value.length, value.length],
  });
  if (typed === undefined) return undefined;
  const tags = tagsIn(typed);
  const dropped = before.filter((tag) => !tags.includes(tag));
  // Removing comes first, since chatbak takes `#Bug` and `bug` for one tag.
  const without = dropped.length ? await changeTags("remove", keyOf(chat), dropped) : chat;
  return tags.length ? changeTags("add", keyOf(chat), tags) : without;
}

module.exports = { changeTags, editNickname, editTags, setNickname, tagsIn };
