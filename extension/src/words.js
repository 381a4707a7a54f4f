// Puts chats, counts and times into words.

const AGES = /** @type {const} */ ([
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
]);
const LONGEST_TITLE = 120;
const DAY_AND_TIME = /** @type {const} */ ({
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});
const THIS_YEAR = new Intl.DateTimeFormat(undefined, DAY_AND_TIME);
const ANY_YEAR = new Intl.DateTimeFormat(undefined, { ...DAY_AND_TIME, year: "numeric" });

/**
 * Keep text as text. The editor makes a link of `[a](command:b)` in a notification, and an icon of `$(a)`.
 * @param {string} text
 */
function inert(text) {
  return text.replace(/(?!\n)[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, " ").replace(/(?<=[\]$])\(/g, "\u200b(");
}

/** @param {string} text */
function line(text) {
  return inert(text).replace(/\s+/g, " ").trim();
}

/** @param {number} number @param {string} noun */
function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {string | null} time */
function ago(time) {
  if (!time) return "";
  const age = Date.now() - Date.parse(time);
  const unit = AGES.find(([, length]) => age >= length);
  return unit ? `${Math.floor(age / unit[1])} ${unit[0]} ago` : "just now";
}

/** @param {string} time */
function moment(time) {
  const date = new Date(time);
  return (date.getFullYear() === new Date().getFullYear() ? THIS_YEAR : ANY_YEAR).format(date);
}

/** Return the name by which chatbak finds exactly this chat. @param {Chat} chat */
function keyOf(chat) {
  return `${chat.tool}:${chat.id}`;
}

/** @param {Chat} chat */
function titleOf(chat) {
  const title = line(chat.title) || "(untitled)";
  return title.length > LONGEST_TITLE ? `${title.slice(0, LONGEST_TITLE)}…` : title;
}

/** Return a title that any system takes as a file's name. @param {Chat} chat */
function fileNameOf(chat) {
  return (chat.title.match(/[\p{L}\p{N}]+/gu) ?? ["chat"]).join("-").slice(0, 60);
}

/** @param {Chat} chat */
function labelsOf(chat) {
  return line(
    [chat.nickname && `“${chat.nickname}”`, ...(chat.tags ?? []).map((tag) => `#${tag}`)].join(" "),
  );
}

/** @param {string | null} project */
function folderName(project) {
  return line(project?.split(/[/\\]/).findLast(Boolean) ?? "");
}

/** @param {(string | false | null | undefined)[]} facts */
function dotted(...facts) {
  return facts.filter(Boolean).join(" · ");
}

/** @param {unknown} error */
function messageOf(error) {
  return inert(error instanceof Error ? error.message : String(error));
}

module.exports = {
  ago,
  count,
  dotted,
  fileNameOf,
  folderName,
  inert,
  keyOf,
  labelsOf,
  line,
  messageOf,
  moment,
  titleOf,
};
