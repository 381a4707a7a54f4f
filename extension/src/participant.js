// `@chatbak` in the editor's chat, with /find, /attach, /nickname and /tag. It calls no model.
// But its replies stay in a chat that goes to one, so they show no secret.

const vscode = require("vscode");
const chatbak = require("./chatbak");
const { uriOf } = require("./documents");
const { changeTags, editNickname, editTags, setNickname, tagsIn } = require("./labels");
const { factsOf, pickChat, search } = require("./search");
const { keyOf, labelsOf, line, messageOf, titleOf } = require("./words");

/** @typedef {(prompt: string, stream: vscode.ChatResponseStream) => Promise<unknown>} Handler */

const MOST_HITS = 5;

/** Escape all punctuation, so that text becomes no link, image or tag. @param {string} text */
function literal(text) {
  // The renderer finds bare addresses even in escaped text, unless something invisible splits them.
  return line(text)
    .replace(/[:.@]/g, "$&\u200b")
    .replace(/[!-/:-@[-`{-~]/g, "\\$&");
}

/** Return a chat's title as Markdown, with its secrets masked. @param {Chat} chat */
async function maskedTitle(chat) {
  const masked = await chatbak.json(["show", "--redact", "--max-messages=0", "--", keyOf(chat)]);
  return `**${literal(titleOf(masked.chat))}**`;
}

/** Put a chat into the next request, as a file with its secrets masked. @param {Subject} subject */
function attach(subject) {
  const attachFiles = [uriOf(subject, "attach")];
  return vscode.commands.executeCommand("workbench.action.chat.open", {
    query: "",
    isPartialQuery: true,
    attachFiles,
  });
}

/**
 * Return the handler of `CHAT LABEL`. With less than that, the user picks a chat and is asked for the label.
 * @param {(chat: string, label: string) => Promise<Chat>} set
 * @param {(subject: Subject) => Promise<Chat | undefined>} ask
 * @returns {Handler}
 */
function labelling(set, ask) {
  return async (prompt, stream) => {
    const [, name, label] = prompt.match(/^(.*?\S)\s+((?:#\S+\s+)*\S+)$/s) ?? [];
    const subject = name ? undefined : await pickChat();
    const chat = name ? await set(name, label) : subject && (await ask(subject));
    stream.markdown(
      chat
        ? `${await maskedTitle(chat)} now has ${literal(labelsOf(chat)) || "no label"}.`
        : "Nothing was changed.",
    );
  };
}

/** @type {Record<string, Handler>} */
const HANDLERS = {
  async find(prompt, stream) {
    const hits = prompt ? await search(prompt, MOST_HITS, "--redact") : [];
    if (!hits.length)
      stream.markdown(
        prompt ? "No chat has these words." : "Give some words, as in `/find connection pool`.",
      );
    for (const subject of hits) {
      const { chat } = subject;
      stream.markdown(
        `**${literal(titleOf(chat))}**  \n${literal(factsOf(chat))}\n\n> ${literal(chat.snippet ?? "")}\n\n`,
      );
      stream.button({ command: "chatbak.open", title: "Open", arguments: [subject] });
      stream.button({ command: "chatbak.attach", title: "Attach", arguments: [subject] });
    }
  },
  async attach(prompt, stream) {
    const subject = prompt ? (await search(prompt, 1))[0] : await pickChat();
    if (!subject) return stream.markdown("No chat was found, so none is attached.");
    await attach(subject);
    stream.markdown(
      `${await maskedTitle(subject.chat)} is attached to your next message, with its secrets masked.`,
    );
  },
  nickname: labelling(setNickname, editNickname),
  tag: labelling((chat, label) => changeTags("add", chat, tagsIn(label)), editTags),
};

/** Join the editor's chat. Cursor and some other forks have no such API, or one that refuses. */
function joinChat() {
  try {
    const participant = vscode.chat.createChatParticipant(
      "chatbak.chats",
      async (request, _context, stream) => {
        await HANDLERS[request.command ?? "find"](request.prompt.trim(), stream).catch((error) =>
          stream.markdown(literal(messageOf(error))),
        );
      },
    );
    participant.iconPath = new vscode.ThemeIcon("history");
    return participant;
  } catch {
    return vscode.Disposable.from();
  }
}

module.exports = { attach, joinChat };
