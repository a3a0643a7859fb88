// The responses of the console's API. The server has escaped the invisible characters of every string.

export interface Context {
  source: string;
  namespace: string;
  isProxyStopped: boolean;
}
export interface Field {
  name: string;
  value: string;
}

/** Plain text is at the even indexes, and escapes of invisible characters are at the odd ones. */
export type MarkedText = string[];

export interface FormField {
  name: MarkedText;
  kind: "string" | "literal" | "object" | "array";
  text?: MarkedText;
  children?: FormField[];
}
export interface PreviewField {
  name: string;
  text: MarkedText;
  omittedCount?: number;
}
/** The form is empty if the arguments can be displayed only as JSON. */
export interface Arguments {
  arguments?: string;
  form?: FormField[];
}

export interface CallSummary {
  agent: string;
  user: string;
  session: string;
  server: string;
  tool: string;
  action: string;
  preview: PreviewField[];
  /** The query that selects the session. */
  scope: string;
}

export interface Approval extends CallSummary, Arguments {
  namespace: string;
  id: string;
  uid: string;
  state: string;
  decidedBy: string;
  expires: string;
  reason: string;
  guardrail: string;
  labels: string[];
  matchesSearch: boolean;
  rule?: string;
  message?: string;
  description?: string;
}

export interface Detail extends Arguments {
  message: string;
  confirmedBy: string;
  answerReason: string;
  result: string;
  resultSize: number;
  fields: Field[];
}
export interface Call extends CallSummary {
  /** The query that selects the call. */
  key: string;
  time: string;
  verdict: string;
  reason: string;
  outcome: string;
  durationMs: number;
  detail?: Detail;
}
export interface CallPage {
  calls: Call[];
  next: string;
  position: string;
  unchanged: boolean;
}

export interface Bucket {
  start: string;
  allowed: number;
  held: number;
  denied: number;
}
export interface Counts {
  buckets: Bucket[];
  stepMs: number;
}
export interface ToolDenials {
  server: string;
  tool: string;
  reasons: string[];
  count: number;
  query: string;
}
export interface TopDenials {
  top: ToolDenials[];
  sample: number;
  isPartial: boolean;
}

export interface Cell {
  summaries: { action: string; text: string }[];
  grants: { action: string; fields: Field[] }[];
}
export interface Column {
  agent: string;
  role: string;
}
export interface Row {
  server: string;
  tool: string;
  cells: Record<number, Cell | undefined>;
}
export interface Grid {
  namespace: string;
  columns: Column[];
  rows: Row[];
}
export interface Matrix {
  grids: Grid[];
  warning: string;
  noPolicy: boolean;
}
