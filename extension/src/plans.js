// The conversation around a change to an app: show chatbak's plan, ask, wait for the app, and report.

const vscode = require("vscode");
const chatbak = require("./chatbak");
const { jobsLeft, startJob } = require("./jobs");
const { appOf, refresh } = require("./state");
const { inert, messageOf, titleOf } = require("./words");

const QUIT = "workbench.action.quit";
const MOST_NAMED = 3;

/**
 * Run a command that takes `--dry-run`, `--wait`, `--within` and `--yes`, if the user agrees to its plan.
 * @param {string} verb
 * @param {string[]} args
 */
async function carryOut(verb, args) {
  const plan = await planOf(args);
  const details = { modal: true, detail: textOf(plan) };
  if (!plan.actions.length && plan.partial) {
    void vscode.window.showWarningMessage(`chatbak cannot ${verb.toLowerCase()} this.`, details);
  } else if (!plan.actions.length) {
    void vscode.window.showInformationMessage(`There is nothing to ${verb.toLowerCase()}.`, details);
  } else {
    report(verb, await applyIfAgreed(verb, args, plan));
  }
}

/** @param {string[]} args @returns {Thenable<Plan>} */
function planOf(args) {
  const options = { location: vscode.ProgressLocation.Notification, title: "Making a plan…" };
  return vscode.window.withProgress(options, () => chatbak.json([...args, "--wait", "--dry-run"]));
}

/**
 * Return what was done, or nothing if the user declined or cancelled.
 * @param {string} verb
 * @param {string[]} args
 * @param {Plan} plan
 */
async function applyIfAgreed(verb, args, plan) {
  const editor = vscode.env.appName;
  const isInTheWay = plan.open_apps.some(
    ({ pids }) => pids.includes(process.pid) || pids.includes(process.ppid),
  );
  const canQuit = isInTheWay && (await vscode.commands.getCommands()).includes(QUIT);
  const quit = `Quit and ${verb}`;
  const buttons = isInTheWay ? [...(canQuit ? [quit] : []), `${verb} When I Quit`] : [verb];
  const question = isInTheWay
    ? `${editor} must be closed for this. You see the result at its next start.`
    : "Go ahead with this plan?";
  const answer = await vscode.window.showInformationMessage(
    question,
    { modal: true, detail: textOf(plan) },
    ...buttons,
  );
  if (!answer) return undefined;
  // `continue` is about one named chat, and a new chat has another id in each plan.
  const job = startJob(verb, args, args[0] === "continue" ? undefined : plan);
  if (answer === quit) void vscode.commands.executeCommand(QUIT);
  const awaited = isInTheWay ? editor : plan.open_apps.map(({ tool }) => appOf(tool)).join(" and ");
  const title = `${verb}: ${awaited ? `waiting for ${awaited} to close…` : "writing…"}`;
  const options = { location: vscode.ProgressLocation.Notification, title, cancellable: Boolean(awaited) };
  return vscode.window.withProgress(options, (_progress, token) => {
    token.onCancellationRequested(job.stop);
    return job.result
      .catch((error) => (token.isCancellationRequested ? undefined : Promise.reject(error)))
      .finally(() => void refresh());
  });
}

/** @param {Plan} plan */
function textOf(plan) {
  // A dialog drops the spaces that indent a chat and its facts.
  const lines = plan.summary.map((text) => text.replace(/^ {3,}/, "\u2003").replace(/^ {2}/, "• "));
  return inert([lines.join("\n"), ...plan.notes].filter(Boolean).join("\n\n"));
}

/** @param {string} verb @param {Plan | undefined} plan */
function report(verb, plan) {
  if (!plan) return;
  const names = plan.chats.slice(0, MOST_NAMED).map((chat) => `“${titleOf(chat)}”`);
  const which = names.length
    ? `: ${names.join(", ")}${plan.chats.length > MOST_NAMED ? " and more" : ""}`
    : "";
  const buttons = ["Details", ...(plan.applied && verb !== "Undo" ? ["Undo"] : [])];
  const asked = plan.partial
    ? vscode.window.showWarningMessage(`${verb} left something undone. Details say what.`, ...buttons)
    : vscode.window.showInformationMessage(
        plan.applied ? `${verb} finished${which}.` : `There was nothing left to ${verb.toLowerCase()}.`,
        ...buttons,
      );
  void asked.then((answer) => {
    if (answer === "Details")
      void vscode.window.showInformationMessage(verb, { modal: true, detail: textOf(plan) });
    if (answer === "Undo") void vscode.commands.executeCommand("chatbak.undo");
  });
}

/** Report what was done while the editor was closed. */
function reportJobsLeft() {
  for (const { verb, takeResult } of jobsLeft()) {
    try {
      if (takeResult) report(verb, takeResult());
      else
        void vscode.window.showWarningMessage(
          `${verb} is still waiting. Close the app completely, and give it a moment.`,
        );
    } catch (error) {
      void vscode.window.showErrorMessage(`${verb} failed. ${messageOf(error)}`);
    }
  }
}

module.exports = { applyIfAgreed, carryOut, planOf, report, reportJobsLeft };
