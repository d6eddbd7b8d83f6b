// What the page reads of the server's answers. /v1/openapi.json has all of them.

type Json = null | boolean | number | string | Json[] | { [name: string]: Json };
type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Record<string, string | number | boolean | undefined | ((event: never) => unknown)>;
type Fields = Record<string, string | number | string[] | null | undefined>;
/** The parameters in the address. */
type Given = Record<string, string | undefined>;
type Tone = "plain" | "good" | "warning" | "bad" | "gap";

/** Gives its content at once, and goes on filling it until the signal ends that. */
type View = (parameters: URLSearchParams, signal: AbortSignal) => Child;

interface Warning {
  Code: string;
  Message: string;
}

interface Page<T> {
  Batches: T[];
  Next: number;
  Head: number;
  More: boolean;
}
interface Frame {
  Hash: string;
  RecordedAt: string;
  Events: (Named & { FilterKeys: string[] | null; Payload: Json })[];
}
interface Named {
  Topic: string;
  Type: string;
  Key: string;
  Namespace: string;
}
interface Told extends Named {
  ObjectTopic: string;
  ObjectGroup?: string;
  Family: string;
  Words: { Subject: string; Text: string; Tone: Tone };
}
interface Entry {
  Position: number;
  Source: string;
  Index: number;
  Time: string;
  Actor: string;
  Events: Told[];
  Omitted: number;
}

interface Count {
  Time: number;
  Topic: string;
  Count: number;
}
interface Gap {
  Source: string;
  Position: number;
  Since: string;
  Until: string;
  Reason: string;
}
interface Counted {
  Step: number;
  Counts: Count[];
  Gaps: Gap[];
  Next: number;
  Head: number;
  More: boolean;
  Floor: number;
  Warnings: Warning[];
}

interface Name {
  Source: string;
  Family: string;
  Group?: string;
  Topic: string;
  Namespace: string;
  Key: string;
}
interface Version extends Name {
  Type: string;
  Position: number;
  Index: number;
  Time: string;
  Deleted: boolean;
}
interface Found {
  Version: Version;
  Object: Json;
}
interface Edit {
  Path: string;
  Before: Json;
  After: Json;
  Text?: string;
  Lines?: string[];
}
interface Step extends Found, Attribution {
  Changes: Edit[];
  Edits: Edit[];
}
interface Versions {
  Steps: Step[];
  Gaps: Gap[];
  Warnings: Warning[];
  Next: string | null;
}
interface Description {
  Status: { Status: string; Message: string; Kubectl?: Record<string, string> };
  Events: { Type: string; Reason: string; Message: string; Count: number; LastTime: string }[];
}

interface Table {
  Columns: { Name: string; Type: string }[];
  Rows: Json[][];
  Truncated: boolean;
  Warnings: Warning[];
}

interface Source {
  Name: string;
  Kind: string;
  Index: number;
  Time: string | null;
  Gaps: number;
  State: string | null;
  LagSeconds: number | null;
  LastError: string | null;
  Warnings: string[];
  Kinds: string[];
  Retired: boolean;
}
interface Status {
  Version: string;
  Healthy: boolean;
  Head: number;
  Oldest: number;
  Floor: number;
  Sources: Source[];
  Degraded: string[];
  Failing: { Name: string; Error: string | null }[];
  Disk: { Bytes: number; Growth: { BytesPerDay: number; Since: string } | null; MeasuredAt: string } | null;
}
interface Member {
  Name: string;
  Address: string;
  Version: string;
  Leader: boolean;
  Healthy: boolean;
  SerfStatus: string;
  LastIndex: number;
}
interface Reader {
  Name: string;
  Query: string;
  Position: number;
  Lag: number;
  LagSeconds: number;
  HoldRetention: boolean;
}
interface Consumer extends Reader {
  Reader: string | null;
}
interface Sink extends Reader {
  Namespace: string;
  Suspended: boolean;
  Failures: number;
  Error: string | null;
}
interface Run {
  metadata: { name: string; namespace: string; creationTimestamp: string };
  spec?: { actions?: { blueprint: string; name: string }[] };
  status?: {
    state: string;
    message?: string;
    error?: { message: string };
    progress: { percentCompleted: string; runningPhase?: string; sizeUploadedB?: number };
  };
}

interface JSON {
  rawJSON?(text: string): Json;
  isRawJSON?(value: unknown): boolean;
  parse(text: string, reviver: (key: string, value: Json, context?: { source?: string }) => Json): Json;
}
