// Runs chatbak. No shell is involved, so a chat's text is only ever an argument.

const { spawn } = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const vscode = require("vscode");

const TRIES_WHILE_BUSY = 10;

/** A failure of chatbak, with the code of its JSON. The extension adds `missing` and `outdated`. */
class Failure extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Return what the installer recorded, unless the `.vsix` was made for another user. */
function recorded() {
  const file = path.join(__dirname, "..", "launch.json");
  /** @type {Launch | undefined} */
  const launch = fs.existsSync(file) ? JSON.parse(fs.readFileSync(file, "utf8")) : undefined;
  return launch && path.relative(launch.user, os.homedir()) === "" ? launch : undefined;
}

const launch = recorded();

/**
 * The shell's variables that say where the apps and their chats are. One that is null must not be set.
 * @type {Record<string, string | null>}
 */
const variables = {
  ...launch?.variables,
  PATH: [launch?.path, process.env.PATH].filter(Boolean).join(path.delimiter),
};

function command() {
  const chosen = String(vscode.workspace.getConfiguration("chatbak").get("path") ?? "").trim();
  if (chosen) return [chosen.replace(/^~(?=[/\\])/, () => os.homedir())];
  return launch && fs.existsSync(launch.command[0]) ? launch.command : ["chatbak"];
}

/**
 * Start chatbak in the home folder, where no workspace can put a program in its way.
 * @param {string[]} args
 * @param {import("node:child_process").SpawnOptions} options
 */
function start(args, options) {
  const [program, ...first] = command();
  const env = { ...process.env };
  for (const [name, value] of Object.entries(variables)) env[name] = value ?? undefined;
  return spawn(program, [...first, ...args], { cwd: os.homedir(), env, windowsHide: true, ...options });
}

/**
 * @param {string[]} args
 * @returns {Promise<{code: number | null, out: string, err: string}>}
 */
function collect(args) {
  return new Promise((resolve, reject) => {
    const child = start(args, { stdio: ["ignore", "pipe", "pipe"] });
    let [out, err] = ["", ""];
    child.stdout?.setEncoding("utf8").on("data", (piece) => (out += piece));
    child.stderr?.setEncoding("utf8").on("data", (piece) => (err += piece));
    child.on("error", () => reject(missing("")));
    child.on("close", (code) => resolve({ code, out, err: err.trim().slice(-1000) }));
  });
}

/** @param {string} reason */
function missing(reason) {
  const advice = "Install it and run `chatbak extension install` in a terminal, or set its path.";
  return new Failure(
    "missing",
    `chatbak does not start on ${os.hostname()} as ${command()[0]}. ${advice} ${reason}`.trim(),
  );
}

/**
 * Return the document that chatbak printed, or undefined if it is not whole. Throw the error that it reports.
 * @param {string} out
 */
function parse(out) {
  let document;
  try {
    document = JSON.parse(out);
  } catch {
    return undefined;
  }
  const error = document?.error;
  if (error) throw new Failure(error.code, `${error.message} ${error.hint}`.trim());
  return document;
}

/**
 * Run a command and return its JSON. A snapshot may hold the repository for a moment, so that is waited out.
 * @param {string[]} args
 * @returns {Promise<any>}
 */
async function json(args, tries = TRIES_WHILE_BUSY) {
  const { out, err } = await collect(["--json", ...args]);
  try {
    const document = parse(out);
    if (!document) throw missing(err);
    return document;
  } catch (error) {
    if (!(isBusy(error) && tries > 1)) throw error;
    await sleep(1000);
    return json(args, tries - 1);
  }
}

/**
 * Return a chat as chatbak renders it, cut to a size that an editor can show. The text says what was cut.
 * @param {string} key
 * @param {string[]} options
 */
async function render(key, options) {
  const limits = ["--last=5000", "--max-length=50000"];
  const { code, out, err } = await collect(["--quiet", "show", ...limits, ...options, "--", key]);
  if (code !== 0) throw new Failure("failed", err);
  return out;
}

/** @param {unknown} error */
function isBusy(error) {
  return error instanceof Failure && error.code === "repository-busy";
}

module.exports = { Failure, isBusy, json, missing, parse, render, start, variables };
