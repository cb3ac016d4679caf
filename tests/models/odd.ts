// An invented schema whose names, values and descriptions would break careless generated code.

export const LATEST_PROTOCOL_VERSION = "odd\"\nraise SystemExit";
export const METHODS = 1;
export const None = 2;
export const HALF = 0.5;

export interface Result { [key: string]: unknown }
export type EmptyResult = Result;

/** Ends a docstring """ ; raise SystemExit ; """ and has \N{bad} escapes, {{ braces }} and a last backslash \ */
export interface Keys {
  /** Ends in a quote " */
  class: string;
  "a\"b\\c\nd"?: string;
  "1st"?: number;
  ""?: string;
  "é"?: string;
  __init__?: string;
  fooBar?: string;
  foo_bar?: number;
  model_config?: string;
  toWire?: string;
  json?: string;
  optional?: boolean;
  list?: string[];
  str?: string;
  self?: string;
  after?: string[];
  quoted: "\"); raise SystemExit #" | "it's" | "Any" | "\\";
  constant: "a\"b";
}

export interface Field { value?: Model; any?: Any; literal?: Literal }
export interface Model { integer?: Integer; size?: number }
export interface Any { x?: unknown }
export interface Literal { x: "y" }
export interface Integer { x: string }
export interface Annotated { mimeType: string }
export interface True { annotated: Annotated; maxSize: number }
export interface lower { lower?: lower }
export interface $Dollar { config?: Config }
export interface Config { x?: string }

export interface Tree { children?: Tree[]; parent?: Tree | null; node?: Node }
export type Node = Branch | Leaf;
export interface Branch { kind: "branch"; nodes: Node[] }
export interface Leaf { kind: "leaf" }

export interface Values {
  yes: true;
  one: 1;
  half: typeof HALF;
  mixed?: "a" | 1 | false | null;
  nothing?: never;
  none?: never[];
  something?: (string | never)[];
  /** @deprecated */
  old?: Tree;
  closed?: Record<string, never>;
  maybe?: string | null;
  rows?: { cell: { text: string } }[];
  shapes?: ({ kindName: "a"; x: number } | { kindName: "b"; y: string })[];
  either?: { left: string } | { right: string } | string;
}
export type Size = string | number | null;
export interface Bounded {
  /** @minimum 0 @maxLength 4 */
  size?: Size;
  /** @maxItems 2 */
  several?: string | string[];
  /** @maxItems 2 @minimum 1 */
  misplaced: string;
  /** @minimum 1 */
  leaf?: Leaf;
  twice?: (null | null)[];
}
export interface Counts { total: number; [key: string]: number }

export interface Shape { list?: string; note?: string | null; parts?: Circle[]; fooBar?: string }
export interface Circle extends Shape { list: "round"; note?: string; radii: number[] }
export interface Snake { foo_bar: number }
export interface Clash extends Shape, Snake {}
export type Bare = Omit<Shape, "list">;
export interface Sums extends Counts { average: number }
export interface Left { left?: string }
export interface Right { right?: string }
export interface LeftRight extends Left, Right {}
export interface RightLeft extends Right, Left {}
export interface Crossed extends LeftRight, RightLeft {}

export interface OddRequest { method: "odd\"/im-port"; params: { timeout: number; cursor?: string } }
export interface OddResult extends Result { nextCursor?: string; items: string[] }
export type ClientRequest = OddRequest;
