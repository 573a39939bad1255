// What the server sends. Every text has had its hidden characters made visible, and times are in milliseconds.

export type Line = ["unchanged" | "added" | "removed" | "omitted", string];

export interface Waiting {
  id: number;
  /** Names this very request, so that an answer cannot land on another of the same number. */
  ticket: string;
  command: string;
  checked: boolean;
  /** An input is a `line`, which Enter follows, or a single `key`. */
  kind: "command" | "script" | "write_file" | "line" | "key";
  /** The scripts that it names, or the file that it writes. */
  files: { title: string; lines: Line[] }[];
  user: string;
  /** Set when the request is input to this job. */
  job: number | null;
  screen: string | null;
  /** The line that Enter would submit, if it is not the screen's last. */
  cursor_line: string | null;
  facts: [string, string][];
  asker: string;
  expires: number;
  /** With null for the addresses, a grant for requests like this one fits best. */
  grant: { kind: "checked" | "anything"; addresses: string | null; like: string };
}

export interface Job {
  id: number;
  command: string;
  user: string;
  seconds: number;
  grant: number | null;
  /** Set for a job on a terminal. */
  window?: { rows: number; columns: number };
}

export interface Grant {
  id: number;
  covers: string;
  by: string;
  user: string;
  until: number;
  runs_left: number | null;
}

export interface Lab {
  name: string;
  networks: string[];
  hosts: Record<string, string>;
  valid_until: string | null;
  /** Why the scope's hours block every command just now. */
  closed: string | null;
}

export interface Host {
  address: string;
  services: string;
  runs: number;
}

export interface Hosts {
  hosts: Host[];
  more: number;
}

export interface Records {
  /** Changes whenever the history does. */
  revision: number;
  is_reading: boolean;
  statuses: string[];
  reached: Hosts;
  denied: Hosts;
}

export interface State {
  version: number;
  now: number;
  /** Why the service cannot be reached. */
  trouble: string | null;
  has_service: boolean;
  lab: Lab | null;
  stopped: string | null;
  requests: Waiting[];
  /** How the latest requests ended, by ticket. */
  endings: Record<string, string>;
  jobs: Job[];
  grants: Grant[];
  /** Null until the log has first been looked at. */
  records: Records | null;
  chain: { is_intact: boolean; headline: string; detail: string } | null;
}

export interface Row {
  place: number;
  action: number | null;
  time: string;
  status: string;
  is_unchecked: boolean;
  text: string;
}

export interface Page {
  rows: Row[];
  matches: number;
  has_older: boolean;
}

export interface Detail {
  facts: [string, string][];
  outputs: { name: string; text: string; caveat: string | null }[];
}
