// The answers about changes, problems and lanes, and what the page makes of them.

interface Attribution {
  Actor: string;
  Evidence: string;
  Impersonator: string;
  Program: string;
}
interface Change extends Name, Attribution {
  Time: string;
  Position: number;
  Label: string;
  Action: string;
  Summary: string;
  Changes: Edit[];
  Folded: boolean;
  Follows: string;
  Followers: number;
}
interface Changes {
  Changes: Change[];
  Next: string | null;
  Warnings: Warning[];
}
interface Problem extends Name {
  Start: string;
  End: string | null;
  Label: string;
  Kind: string;
  Title: string;
  Count: number;
  Objects: number;
  Example: string;
  Cause: string;
}
interface Suspect extends Change {
  Relation: string;
}
interface Why extends Name {
  Label: string;
  At: string;
  State: string;
  Problems: Problem[];
  Suspects: Suspect[];
  Warnings: Warning[];
}
interface Lane extends Name {
  Label: string;
  Owners: Name[];
  Bars: { Since: string; Until: string | null; State: string; Tone: Tone }[];
}
interface Lanes {
  Since: string;
  Until: string;
  Lanes: Lane[];
  More: boolean;
  Gaps: Gap[];
  Warnings: Warning[];
}

/** A row of a list, which can be given a newer form of its item. */
interface Row<T> {
  element: HTMLDetailsElement;
  renew(item: T): void;
}

/** In seconds since 1970, as are the times below. */
interface Stretch {
  first: number;
  last: number;
}
interface Period {
  since: number;
  /** Infinity while it lasts. */
  until: number;
  state: string;
  tone: Tone;
}
interface Mark {
  at: number;
  change: Change;
}
/** A path, or a text at some distance from the left. */
interface Shape {
  style: string;
  d?: string;
  x?: number;
  text?: string;
}
/** An object in the tree of lanes. One with no bars and no marks is only the heading of what it owns. */
interface Branch {
  id: string;
  name: Name;
  label: string;
  bars: Period[];
  marks: Mark[];
  owner?: Branch;
  children: Branch[];
  /** How far up it belongs. */
  rank: number;
  /** How many it owns, directly or not. */
  size: number;
  depth: number;
  isOpen: boolean;
  /** What it shows while it is closed, once that has been worked out. */
  closed?: { owned: Period[]; marks: Mark[] };
}
