// Prints the status bar's text after each of chatbak's answers. The editor, chatbak and the clock are made up.
const Module = require("node:module");

const [item, listeners] = [{ show() {} }, []];
const vscode = {
  EventEmitter: class {
    event = (listener) => listeners.push(listener);
    fire = () => listeners.forEach((listener) => listener());
  },
  window: { createStatusBarItem: () => item },
  workspace: {},
  StatusBarAlignment: {},
  ThemeColor: class {},
  Disposable: { from() {} },
};
const load = Module._load;
Module._load = (name, ...rest) => (name === "vscode" ? vscode : load(name, ...rest));
let [now, tick] = [Date.now(), undefined];
Date.now = () => now;
global.setInterval = (draw) => (tick = draw);

const chatbak = require("../../extension/src/chatbak");
const { refresh } = require("../../extension/src/state");
require("../../extension/src/status-bar").showStatusBar();

(async () => {
  for (const answer of JSON.parse(process.argv[2])) {
    chatbak.json = async (args) => {
      if (answer === "busy") throw new chatbak.Failure("repository-busy", "");
      return answer === "silent" ? new Promise(() => {}) : args.length ? { chats: [] } : answer;
    };
    void refresh();
    await new Promise(setImmediate);
    now += 6 * 60_000;
    tick();
    console.log(item.text);
  }
})();
