// What view/page_data.cc writes. All text is fit to be shown as it is.

export interface PageData {
  /** One, or the old and the new. */
  runs: Run[];
  /** One for each event. */
  profiles: Profile[];
  chart: Chart | null;
}

export interface Run {
  /** Empty unless two runs are compared. */
  label: string;
  command: string;
  facts: { name: string; text: string }[];
  warnings: string[];
  skipped: string[];
}

export interface Measure {
  name: string;
  /** In nanoseconds. */
  isTime: boolean;
  whole: number;
}

export interface Column {
  title: string;
  isTime: boolean;
  role: "plain" | "share" | "change";
  /** By function. Null where it was not measured. */
  values: (number | null)[];
  /** By function. For a time that rests on samples, what to show in place of its value. */
  texts?: (string | null)[];
}

/** By node, in preorder, without the root. */
export interface Paths {
  /** The outermost frames have 1. */
  depths: number[];
  functions: number[];
  /** By measure, and then by node. */
  self: number[][];
  /** Of the times, if any rests on samples: the truth is within this much, 19 times in 20. */
  errors?: { self: number[]; total: number[] };
}

export interface Profile {
  /** Of "calls", a node counts the calls of its function; of "stacks", the stacks that end at it. */
  kind: "calls" | "stacks" | "comparison";
  event: string;
  /** One or two. Those of a comparison are the new and the old. */
  measures: Measure[];
  notes: string[];
  footnote?: string;
  /** These three are by function. */
  names: string[];
  objects: string[];
  /** 0 for a program's function, 1 for the kernel's, and 2 for a frame that is no code. */
  kinds: number[];
  remarks: Record<number, string>;
  columns: Column[];
  /** A column's title. */
  sortBy: string;
  paths: Paths | null;
}

export interface Series {
  name: string;
  unit: string;
  values: (number | null)[];
}

export interface Chart {
  /** Of the steps, in seconds. */
  ends: number[];
  series: Series[];
}
