// What chatbak last said about the backups and the chats. Every view shows this, and none waits for it.

const vscode = require("vscode");
const chatbak = require("./chatbak");
const { version } = require("../package.json");
const { keyOf, messageOf } = require("./words");

const changed = new vscode.EventEmitter();

const state = {
  /** @type {Glance | undefined} */
  glance: undefined,
  /** Why chatbak gave no answer. @type {{message: string, needsInstall: boolean} | undefined} */
  failure: undefined,
  /** Why the last snapshot that this window asked for failed. @type {string | undefined} */
  snapshotFailure: undefined,
  /** @type {Chat[]} */
  chats: [],
  /** The keys of this workspace's chats. @type {Set<string>} */
  here: new Set(),
  /** When the last refresh began. */
  askedAt: 0,
  /** Since when chatbak has been busy or silent. @type {number | undefined} */
  unansweredSince: undefined,
  onChange: changed.event,
};

/** @type {Promise<void>} */
let last = Promise.resolve();
let isQueued = false;
let isReading = false;

/** Ask chatbak again. Refreshes run one at a time, and those that wait are one. */
function refresh() {
  if (!isQueued) {
    isQueued = true;
    last = last.then(async () => {
      isQueued = false;
      state.askedAt = Date.now();
      state.unansweredSince ??= state.askedAt;
      isReading = true;
      Object.assign(state, await read().catch(failed));
      isReading = false;
      changed.fire(undefined);
    });
  }
  return last;
}

async function read() {
  const listed = readChats();
  listed.catch(() => {}); // the glance's failure says more, so it is the one that is thrown
  /** @type {Glance} */
  const glance = await chatbak.json([]).catch((error) => {
    throw error.code === "usage" ? outdated() : error;
  });
  if (!glance.version || glance.version.localeCompare(version, "en", { numeric: true }) < 0) throw outdated();
  return { glance, ...(await listed), failure: undefined, unansweredSince: undefined };
}

/** The second call is cheap, since the first has filled chatbak's cache. */
async function readChats() {
  const projects = places().map((place) => `--project=${place}`);
  const { chats } = await chatbak.json(["chats"]);
  const here = projects.length ? (await chatbak.json(["chats", ...projects])).chats : [];
  return { chats, here: new Set(here.map(keyOf)) };
}

/** @param {any} error */
function failed(error) {
  if (chatbak.isBusy(error) && state.glance) return {}; // a prune shuts readers out for a while
  const failure = { message: messageOf(error), needsInstall: ["missing", "outdated"].includes(error.code) };
  return { glance: undefined, chats: [], failure, unansweredSince: undefined };
}

function outdated() {
  const advice = "Upgrade it, and run `chatbak extension install` in a terminal.";
  return new chatbak.Failure("outdated", `chatbak is older than this extension. ${advice}`);
}

/** Return the workspace's folders as chatbak names projects: a path on its own side, and else a URI. */
function places() {
  const { workspaceFolders = [], workspaceFile } = vscode.workspace;
  const uris = [...workspaceFolders.map((folder) => folder.uri), ...(workspaceFile ? [workspaceFile] : [])];
  return uris.map((uri) => (uri.scheme === "file" ? uri.fsPath : uri.toString(true)));
}

/** Show a chat's new labels at once, which costs less than a refresh. @param {Chat} changedChat */
function replaceChat(changedChat) {
  state.chats = state.chats.map((chat) => (keyOf(chat) === keyOf(changedChat) ? changedChat : chat));
  changed.fire(undefined);
  if (isReading) void refresh(); // the one under way may have read the old labels
}

/** Return an app's name as people say it. @param {string} tool */
function appOf(tool) {
  return state.glance?.apps.find((app) => app.tool === tool)?.title ?? tool;
}

/** Leave out the subagents whose parent is among these chats. @param {Chat[]} chats */
function withoutSubagents(chats) {
  const byKey = new Map(chats.map((chat) => [keyOf(chat), chat]));
  return chats.filter((chat) => chat.relation !== "subagent" || !byKey.has(`${chat.tool}:${chat.parent}`));
}

function lostChats() {
  return withoutSubagents(state.chats.filter((chat) => chat.lost));
}

/** Return the reasons why the backups cannot be relied on. */
function problems() {
  return [...(state.glance?.problems ?? []), ...(state.snapshotFailure ? [state.snapshotFailure] : [])];
}

/** Say whether nothing was ever backed up here. A repository that has gone missing is a problem instead. */
function isFirstRun() {
  return state.glance?.snapshots === 0 && !problems().length;
}

module.exports = { appOf, isFirstRun, lostChats, problems, refresh, replaceChat, state, withoutSubagents };
