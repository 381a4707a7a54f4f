// Setting up backups, and the snapshots that the editor asks for.

const vscode = require("vscode");
const chatbak = require("./chatbak");
const { refresh, state } = require("./state");
const { inert, messageOf } = require("./words");

const MINUTE_MS = 60_000;

/** @param {string} title @param {string[]} args */
function withProgress(title, args) {
  return vscode.window.withProgress({ location: vscode.ProgressLocation.Notification, title }, () =>
    chatbak.json(args),
  );
}

/** @param {Setup} setup */
function textOf({ steps, warnings }) {
  const shown = steps.filter((step) => step.state !== "skipped" || step.step === "schedule");
  const lines = shown.map(({ step, state, detail }) => {
    const outcome = ["failed", "partial"].includes(state) ? ` (${state})` : "";
    return `${step[0].toUpperCase()}${step.slice(1)}${outcome}: ${detail}`;
  });
  return inert([...lines, ...warnings].join("\n\n"));
}

async function setUp() {
  const plan = await withProgress("Looking for your chats…", ["setup", "--dry-run"]);
  const detail = `${textOf(plan)}\n\n\`chatbak schedule remove\` takes back the schedule and the edits to settings.`;
  if (
    !(await vscode.window.showInformationMessage(
      "Back up your AI chats from now on?",
      { modal: true, detail },
      "Set Up",
    ))
  )
    return;
  /** @type {Setup} */
  const done = await withProgress("Setting up. The first snapshot can take some minutes…", [
    "setup",
    "--yes",
  ]);
  await refresh();
  const [summary, details] = [inert(done.protected), { modal: true, detail: textOf(done) }];
  // Warnings alone are no fault: one always says that this editor was copied while open.
  if (done.steps.some((step) => ["failed", "partial"].includes(step.state))) {
    await vscode.window.showWarningMessage(summary, details);
  } else if (await vscode.window.showInformationMessage(summary, "Details")) {
    await vscode.window.showInformationMessage(summary, details);
  }
}

async function snapshot() {
  const { warnings } = await withProgress("Backing up your chats…", ["snapshot", "--if-open=live"]);
  state.snapshotFailure = undefined;
  void refresh();
  void vscode.window.showInformationMessage(inert(["A snapshot was taken.", ...warnings].join(" ")));
}

async function quickSnapshot() {
  const failedBefore = state.snapshotFailure;
  try {
    const { id } = await chatbak.json(["snapshot", "--quick"], 1);
    state.snapshotFailure = undefined;
    if (!id && !failedBefore) return;
  } catch (error) {
    if (chatbak.isBusy(error)) return;
    state.snapshotFailure = messageOf(error);
  }
  await refresh();
}

/** Ask for a quick snapshot when the window loses focus. `memory` makes all windows share one minute. @param {vscode.Memento} memory */
function saveOnBlur(memory) {
  let wasFocused = vscode.window.state.focused;
  return vscode.window.onDidChangeWindowState(({ focused }) => {
    const isDue = Math.abs(Date.now() - memory.get("quickSnapshot", 0)) >= MINUTE_MS;
    // A first snapshot would make a repository, which only the user may decide.
    if (wasFocused && !focused && isDue && state.glance?.snapshots) {
      void memory.update("quickSnapshot", Date.now());
      void quickSnapshot();
    }
    wasFocused = focused;
  });
}

module.exports = { saveOnBlur, setUp, snapshot };
