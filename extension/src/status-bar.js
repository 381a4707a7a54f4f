// The status bar's item: when chats were last saved, or what is wrong.

const vscode = require("vscode");
const { isFirstRun, lostChats, problems, state } = require("./state");
const { ago, count, moment } = require("./words");

const PATIENCE_MS = 5 * 60_000;

/** @returns {{text: string, warns: boolean}} */
function summary() {
  const { glance, failure } = state;
  const warning = (/** @type {string} */ text) => ({ text: `$(warning) ${text}`, warns: true });
  if (failure) return warning(failure.needsInstall ? "chatbak needs installing" : "chatbak is failing");
  if (Date.now() - (state.unansweredSince ?? Infinity) > PATIENCE_MS)
    return warning("chatbak has not answered");
  if (!glance) return { text: "$(loading~spin) chatbak", warns: false };
  if (isFirstRun()) return warning("Chats are not backed up");
  const lost = lostChats().length || glance.lost;
  if (lost)
    return warning(`${count(lost, "chat")} lost${problems().length ? ", backups need attention" : ""}`);
  if (problems().length) return warning("Chat backups need attention");
  if (glance.findings.length) return warning("Some chats need attention");
  const saved = `Chats saved ${ago(glance.last_saved)}`;
  return { text: glance.gaps.length ? `$(info) ${saved}, with gaps` : `$(history) ${saved}`, warns: false };
}

function showStatusBar() {
  const item = vscode.window.createStatusBarItem("status", vscode.StatusBarAlignment.Right);
  item.name = "chatbak";
  item.command = "chatbak.status";
  const draw = () => {
    const { text, warns } = summary();
    const saved = state.glance?.last_saved;
    item.text = text;
    item.tooltip = `${saved ? `Chats were last saved on ${moment(saved)}. ` : ""}Click to see what to do.`;
    item.backgroundColor = warns ? new vscode.ThemeColor("statusBarItem.warningBackground") : undefined;
  };
  draw();
  item.show();
  const clock = setInterval(draw, 30_000);
  return vscode.Disposable.from(item, state.onChange(draw), { dispose: () => clearInterval(clock) });
}

module.exports = { showStatusBar };
