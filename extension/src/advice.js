// What a click on the status bar shows: all that is wrong, each with its next step.

const vscode = require("vscode");
const { carryOut } = require("./plans");
const { isFirstRun, lostChats, problems, refresh, state } = require("./state");
const { ago, count, dotted, inert, line, titleOf } = require("./words");

/** @typedef {vscode.QuickPickItem & {run?: () => unknown}} Choice */

/** @param {string} name */
const runs = (name) => () => vscode.commands.executeCommand(`chatbak.${name}`);

async function showAdvice() {
  if (!state.glance) await refresh();
  const { glance } = state;
  if (!glance) return explainFailure();
  /** @type {Choice[]} */
  const choices = [
    ...whatIsWrong(glance),
    { label: "", kind: vscode.QuickPickItemKind.Separator },
    { label: "$(save) Back up now", run: runs("snapshot") },
    { label: "$(search) Search chats", run: runs("search") },
    { label: "$(list-tree) Show all chats", run: runs("chats.focus") },
  ];
  const title = dotted(glance.verdict, glance.last_saved && `Last saved ${ago(glance.last_saved)}`);
  await (await vscode.window.showQuickPick(choices, { title, placeHolder: "Choose what to do" }))?.run?.();
}

/** @param {Glance} glance @returns {Generator<Choice>} */
function* whatIsWrong(glance) {
  const lost = lostChats();
  if (lost.length) {
    const detail = lost.slice(0, 5).map(titleOf).join(", ");
    yield { label: `$(discard) Restore ${count(lost.length, "lost chat")}`, detail, run: runs("restoreAll") };
  }
  for (const problem of problems()) {
    yield { label: "$(error) Backups need attention", detail: line(problem), run: () => explain(problem) };
  }
  for (const { kind, tool, problem, fix, fixable } of glance.findings) {
    // What expiring chats need is a snapshot, which is in no plan. The explanation offers one.
    const run =
      fixable && kind !== "expiring"
        ? () => carryOut("Fix", ["doctor", "--fix", `--kind=${kind}`, `--tool=${tool}`])
        : () => explain(`${problem}\n\n${fix}`);
    yield { label: `$(wrench) ${line(fix)}`, detail: line(problem), run };
  }
  for (const gap of glance.gaps) {
    yield { label: "$(info) Not everything is covered", detail: line(gap), run: () => explain(gap) };
  }
  if (isFirstRun() || !glance.scheduled) {
    const detail = "Saves every app's chats from now on. You see the plan first.";
    yield { label: "$(shield) Set up backups", detail, run: runs("setup") };
  }
}

/** Show a message in full, since a list cuts it short. @param {string} text */
async function explain(text) {
  const options = { modal: true, detail: inert(text) };
  if (await vscode.window.showWarningMessage("chatbak", options, "Back Up Now")) await runs("snapshot")();
}

/** Say why chatbak gave no answer, and offer the ways out. */
async function explainFailure() {
  if (!state.failure) return;
  const { message, needsInstall } = state.failure;
  const answer = await vscode.window.showErrorMessage(
    message,
    ...(needsInstall ? ["Set Path"] : []),
    "Try Again",
  );
  if (answer === "Set Path")
    await vscode.commands.executeCommand("workbench.action.openSettings", "chatbak.path");
  if (answer === "Try Again") await refresh();
}

module.exports = { explainFailure, showAdvice };
