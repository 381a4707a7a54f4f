// The sidebar: lost chats, this workspace's, other projects, tags and snapshots. Rows are made when they open.

const vscode = require("vscode");
const chatbak = require("./chatbak");
const { appOf, isFirstRun, lostChats, state, withoutSubagents } = require("./state");
const { ago, count, dotted, folderName, keyOf, labelsOf, line, moment, titleOf } = require("./words");

/**
 * A row is its own tree item. That of a chat is also the `Subject` that its menu's commands are given.
 * @typedef {vscode.TreeItem & Partial<Subject> & {id: string, children?: () => Row[] | Promise<Row[]>}} Row
 */

const { Collapsed, Expanded } = vscode.TreeItemCollapsibleState;
const FIRST_ROWS = 100;
const WARNING = new vscode.ThemeColor("list.warningForeground");

/**
 * The editor redraws nothing until every open row has its children, so the timeline is not read anew each time.
 * @type {Map<string, any>}
 */
const answers = new Map();

/** Return what a command said since the last full snapshot, or else ask it. @param {string[]} args */
async function remembered(...args) {
  const key = JSON.stringify([args, state.glance?.snapshots, state.glance?.last_snapshot]);
  if (!answers.has(key)) answers.set(key, await chatbak.json(args));
  return answers.get(key);
}

function showSidebar() {
  const changed = new vscode.EventEmitter();
  const view = vscode.window.createTreeView("chatbak.chats", {
    showCollapseAll: true,
    treeDataProvider: {
      onDidChangeTreeData: changed.event,
      getTreeItem: (/** @type {Row} */ row) => row,
      // The editor keeps a row open across refreshes by its id, which must be unique in the whole tree.
      getChildren: async (/** @type {Row=} */ parent) =>
        parent
          ? ((await parent.children?.()) ?? []).map((row) => ({ ...row, id: `${parent.id}/${row.id}` }))
          : top(),
    },
  });
  const draw = () => {
    const lost = lostChats().length;
    view.badge = { value: lost, tooltip: count(lost, "lost chat") };
    view.message = state.failure?.message ?? (state.glance ? undefined : "Reading your chats…");
    changed.fire(undefined);
  };
  draw();
  view.onDidCollapseElement(({ element }) => element.id === "Snapshots" && answers.clear());
  return vscode.Disposable.from(view, changed, state.onChange(draw));
}

/** @returns {Row[]} */
function top() {
  if (!state.glance) return [];
  const [lost, chats] = [lostChats(), withoutSubagents(state.chats)];
  const here = chats.filter((chat) => state.here.has(keyOf(chat)));
  const others = chats.filter((chat) => !state.here.has(keyOf(chat)));
  const projects = groupBy(others, (chat) => [chat.project ?? ""]);
  const tags = groupBy(state.chats, (chat) => chat.tags ?? []).sort(([a], [b]) => a.localeCompare(b));
  /** @type {Row[]} */
  const rows = [];
  if (isFirstRun()) {
    const command = { command: "chatbak.setup", title: "Set Up Backups" };
    rows.push({
      id: "setup",
      label: "Set up backups",
      iconPath: new vscode.ThemeIcon("shield", WARNING),
      command,
    });
  }
  if (lost.length) {
    const row = folder("Lost", "warning", lost.length, () => chatRows(lost));
    rows.push({ ...row, collapsibleState: Expanded, contextValue: "losses" });
  }
  if (vscode.workspace.workspaceFolders?.length) {
    const row = folder("This workspace", "root-folder", here.length, () => chatRows(here));
    rows.push({ ...row, collapsibleState: Expanded });
  }
  if (projects.length)
    rows.push(folder("Other projects", "folder-library", projects.length, () => projects.map(projectRow)));
  if (tags.length) rows.push(folder("Tags", "tag", tags.length, () => tags.map(tagRow)));
  if (state.glance.snapshots) rows.push(folder("Snapshots", "history", state.glance.snapshots, snapshotRows));
  return rows;
}

/**
 * @param {string} label
 * @param {string} icon
 * @param {number} size
 * @param {Row["children"]} children
 * @returns {Row}
 */
function folder(label, icon, size, children) {
  const iconPath = new vscode.ThemeIcon(icon, icon === "warning" ? WARNING : undefined);
  return {
    id: label,
    label,
    iconPath,
    description: size.toLocaleString("en"),
    collapsibleState: Collapsed,
    children,
  };
}

/** @param {[string, Chat[]]} group @returns {Row} */
function projectRow([project, chats]) {
  const row = folder(folderName(project) || "No project", "folder", chats.length, () => chatRows(chats));
  return { ...row, id: `project ${project}`, tooltip: line(project) };
}

/** @param {[string, Chat[]]} group @returns {Row} */
function tagRow([tag, chats]) {
  return { ...folder(line(tag), "tag", chats.length, () => chatRows(chats)), id: tag };
}

async function snapshotRows() {
  /** @type {{snapshots: Snapshot[]}} */
  const { snapshots } = await remembered("snapshots", "--losses");
  return [...snapshots].reverse().map(({ id, created, label, chats: size, losses }) => {
    const children = async () => [
      ...chatRows(
        losses.map((chat) => ({ ...chat, lost: true })),
        true,
      ).map((row) => ({ ...row, id: `lost ${row.id}` })),
      ...chatRows(withoutSubagents((await remembered("chats", `--snapshot=${id}`)).chats), true),
    ];
    const description = dotted(
      losses.length > 0 && `${losses.length} lost`,
      count(size, "chat"),
      label && line(label),
    );
    return {
      ...folder(moment(created), losses.length ? "warning" : "git-commit", size, children),
      id,
      description,
    };
  });
}

/**
 * Return the rows of the first chats, and one that holds the rest.
 * @param {Chat[]} chats
 * @param {boolean} [asSaved] Each stands for its version in its snapshot.
 */
function chatRows(chats, asSaved) {
  const subagents = new Map(asSaved ? [] : groupBy(state.chats, parentKeys));
  /** @param {Chat[]} some @returns {Row[]} */
  const rowsOf = (some) =>
    some.map((chat) => {
      const [row, below] = [chatRow(chat, asSaved), subagents.get(keyOf(chat))];
      return below ? { ...row, collapsibleState: Collapsed, children: () => rowsOf(below) } : row;
    });
  const [rows, older] = [rowsOf(chats.slice(0, FIRST_ROWS)), chats.slice(FIRST_ROWS)];
  return older.length
    ? [...rows, folder("Older chats", "ellipsis", older.length, () => rowsOf(older))]
    : rows;
}

/** @param {Chat} chat @param {boolean} [asSaved] @returns {Row} */
function chatRow(chat, asSaved) {
  const subject = { chat, snapshot: (asSaved && chat.snapshot) || undefined };
  const [app, used] = [appOf(chat.tool), chat.updated ?? chat.created];
  const facts = dotted(
    chat.lost && `Lost: ${chat.change}`,
    app,
    count(chat.messages, "message"),
    used && moment(used),
  );
  return {
    ...subject,
    id: keyOf(chat),
    label: titleOf(chat),
    description: dotted(labelsOf(chat), app, ago(used)),
    tooltip: [titleOf(chat), facts, line(chat.project ?? ""), labelsOf(chat)].filter(Boolean).join("\n"),
    iconPath: chat.lost
      ? new vscode.ThemeIcon("warning", WARNING)
      : new vscode.ThemeIcon("comment-discussion"),
    contextValue: asSaved ? "chat.saved" : chat.lost ? "chat.lost" : "chat.present",
    command: { command: "chatbak.open", title: "Open", arguments: [subject] },
  };
}

/** @param {Chat} chat */
function parentKeys(chat) {
  return chat.relation === "subagent" ? [`${chat.tool}:${chat.parent}`] : [];
}

/** Group chats by each of their names, in the order of first use. @param {Chat[]} chats @param {(chat: Chat) => string[]} namesOf */
function groupBy(chats, namesOf) {
  /** @type {Map<string, Chat[]>} */
  const groups = new Map();
  for (const chat of chats) {
    for (const name of namesOf(chat)) {
      if (!groups.has(name)) groups.set(name, []);
      groups.get(name)?.push(chat);
    }
  }
  return [...groups];
}

module.exports = { showSidebar };
