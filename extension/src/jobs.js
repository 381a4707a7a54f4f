// Commands that write to an app. Each runs detached, so that it can wait for this very editor to close.
// Its output goes to a file, which is reported when it ends, or else at the next start.

const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");
const chatbak = require("./chatbak");

/** @typedef {{verb: string, pid: number}} Job */

let folder = "";

/** @param {string} storage */
function keepJobsIn(storage) {
  folder = storage;
}

/**
 * Start a command that waits until the apps in its way are closed.
 * @param {string} verb What it does, as on its button.
 * @param {string[]} args
 * @param {Plan} [agreed] chatbak plans again after the wait, and must then change no more than this.
 */
function startJob(verb, args, agreed) {
  const name = path.join(folder, randomUUID());
  fs.mkdirSync(folder, { recursive: true });
  if (agreed) fs.writeFileSync(`${name}.plan`, JSON.stringify(agreed), { mode: 0o600 });
  const limit = agreed ? [`--within=${name}.plan`] : [];
  const output = fs.openSync(`${name}.out`, "w", 0o600);
  const child = chatbak.start(["--json", ...args, ...limit, "--wait", "--yes"], {
    detached: true,
    stdio: ["ignore", output, "ignore"],
  });
  fs.closeSync(output);
  child.unref();
  fs.writeFileSync(`${name}.job`, JSON.stringify({ verb, pid: child.pid }));
  const ended = new Promise((resolve) => child.on("close", resolve).on("error", resolve));
  return { result: ended.then(() => takeResult(name)), stop: () => child.kill() };
}

/**
 * Return a job's plan and remove its files, or throw its failure. Return nothing if another window took it.
 * @param {string} name
 * @returns {Plan | undefined}
 */
function takeResult(name) {
  try {
    fs.renameSync(`${name}.job`, `${name}.taken`);
  } catch {
    return undefined;
  }
  const out = fs.readFileSync(`${name}.out`, "utf8");
  for (const ending of ["out", "plan", "taken"]) fs.rmSync(`${name}.${ending}`, { force: true });
  const plan = chatbak.parse(out);
  if (!plan)
    throw new chatbak.Failure(
      "stopped",
      "chatbak was stopped before it finished. Nothing is lost: try again.",
    );
  return plan;
}

/** Return the jobs that nobody has reported. One that still waits has no `takeResult`. */
function jobsLeft() {
  const files = fs.existsSync(folder) ? fs.readdirSync(folder).filter((file) => file.endsWith(".job")) : [];
  return files.map((file) => {
    const name = path.join(folder, path.parse(file).name);
    /** @type {Job} */
    const { verb, pid } = JSON.parse(fs.readFileSync(`${name}.job`, "utf8"));
    const hasEnded = !isRunning(pid) || fs.readFileSync(`${name}.out`, "utf8").trimEnd().endsWith("\n}");
    return { verb, takeResult: hasEnded ? () => takeResult(name) : undefined };
  });
}

/** @param {number} pid */
function isRunning(pid) {
  try {
    return process.kill(pid, 0); // signal 0 only asks
  } catch {
    return false;
  }
}

module.exports = { jobsLeft, keepJobsIn, startJob };
