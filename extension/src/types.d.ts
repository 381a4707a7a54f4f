// The parts of chatbak's JSON that the extension reads. docs/reference/scripting.md has the whole.

interface Chat {
  tool: string;
  id: string;
  title: string;
  project: string | null;
  messages: number;
  created: string | null;
  updated: string | null;
  parent: string | null;
  relation: string | null;
  snapshot: string | null;
  change: string | null;
  lost?: boolean;
  nickname?: string | null;
  tags?: string[];
  files?: { path: string; action: string }[];
  snippet?: string;
  saved?: string | null;
}

/** What a command acts on: a chat, in the version of a snapshot or else in its best one. */
interface Subject {
  chat: Chat;
  snapshot?: string;
}

interface Finding {
  kind: string;
  tool: string;
  problem: string;
  fix: string;
  fixable: boolean;
}

interface Glance {
  version?: string;
  verdict: string;
  problems: string[];
  gaps: string[];
  findings: Finding[];
  snapshots: number;
  last_snapshot: string | null;
  last_saved: string | null;
  lost: number;
  scheduled: boolean;
  apps: { tool: string; title: string }[];
}

interface Snapshot {
  id: string;
  created: string;
  label: string | null;
  chats: number;
  losses: Chat[];
}

interface Plan {
  actions: unknown[];
  chats: (Chat & { action: string })[];
  summary: string[];
  notes: string[];
  open_apps: { tool: string; pids: number[] }[];
  applied: boolean;
  partial: boolean;
}

interface Continuation extends Plan {
  tool: string;
  resume: string[] | null;
  program: string | null;
  folder: string | null;
  file: string | null;
  advice: string | null;
}

interface Setup {
  steps: { step: string; state: string; detail: string }[];
  protected: string;
  warnings: string[];
}

/** How to start chatbak. `chatbak extension install` writes it into the extension as launch.json. */
interface Launch {
  user: string;
  command: string[];
  path: string;
  variables: Record<string, string | null>;
}
