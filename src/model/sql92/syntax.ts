export interface Property {
  kind: 'property';
  name: string;
}

export interface NumberLiteral {
  kind: 'number';
  value: number | bigint;
  /** Kept because RocketMQ, to which our consumer may send it, tells `5` from `5.0`. */
  spelling: string;
}

export type Numeric = Property | NumberLiteral;
export type Operand = Numeric | { kind: 'text'; value: string };
export interface Constant {
  kind: 'constant';
  value: boolean;
}

export const ORDERINGS = ['<', '<=', '>', '>='] as const;
export type Ordering = (typeof ORDERINGS)[number];

export const SEARCHES = ['CONTAINS', 'STARTSWITH', 'ENDSWITH'] as const;
export type Search = (typeof SEARCHES)[number];

export type Comparison =
  | { kind: 'equals'; negated: boolean; left: Operand; right: Operand | Constant }
  | { kind: 'ordering'; operator: Ordering; left: Numeric; right: Numeric }
  | { kind: 'between'; negated: boolean; left: Numeric; low: Numeric; high: Numeric }
  | { kind: 'in'; negated: boolean; left: Property; texts: ReadonlySet<string> }
  | { kind: 'search'; negated: boolean; operator: Search; left: Property; text: string }
  | { kind: 'null'; negated: boolean; left: Property };

/** A chain of `AND` or `OR` is one node, so that a tree is only as deep as its brackets. */
export type Condition =
  | Comparison
  | Constant
  | { kind: 'NOT'; condition: Condition }
  | { kind: 'AND' | 'OR'; conditions: Condition[] };

/** The canonical text. It never nests deeper than a text that parses to the same tree. */
export function print(node: Condition | Operand): string {
  const not = 'negated' in node && node.negated ? 'NOT ' : '';
  switch (node.kind) {
    case 'property':
      return node.name;
    case 'number':
      return node.spelling;
    case 'text':
      return printText(node.value);
    case 'constant':
      return node.value ? 'TRUE' : 'FALSE';
    case 'equals':
      return `${print(node.left)} ${node.negated ? '<>' : '='} ${print(node.right)}`;
    case 'ordering':
      return `${print(node.left)} ${node.operator} ${print(node.right)}`;
    case 'between':
      return `${print(node.left)} ${not}BETWEEN ${print(node.low)} AND ${print(node.high)}`;
    case 'in':
      return `${print(node.left)} ${not}IN (${[...node.texts].sort().map(printText).join(', ')})`;
    case 'search':
      return `${print(node.left)} ${not}${node.operator} ${printText(node.text)}`;
    case 'null':
      return `${print(node.left)} IS ${not}NULL`;
    case 'NOT': {
      const inner = print(node.condition);
      return ['NOT', 'constant'].includes(node.condition.kind) ? `NOT ${inner}` : `NOT (${inner})`;
    }
    case 'AND':
      return node.conditions
        .map((part) => (part.kind === 'OR' ? `(${print(part)})` : print(part)))
        .join(' AND ');
    case 'OR':
      return node.conditions.map(print).join(' OR ');
  }
}

function printText(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}
