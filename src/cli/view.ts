import { escapeText, formatNumber } from './text.ts';

type Cell = string | number | bigint | Date | undefined;

/** Lays out text for people: paragraphs, tables and lists of facts, with a blank line between them. */
export class View {
  readonly #blocks: string[][] = [];
  readonly #widthOf: (text: string) => number;

  constructor(widthOf: (text: string) => number) {
    this.#widthOf = widthOf;
  }

  get lines(): string[] {
    return this.#blocks.flatMap((block, index) => (index === 0 ? block : ['', ...block]));
  }

  text(...lines: string[]): void {
    this.#blocks.push(lines);
  }

  /** A name and a value on each line. Facts without a value are left out. */
  facts(facts: Record<string, Cell>): void {
    const known = Object.entries(facts).filter(([, value]) => value !== undefined);
    this.#align(known.map(([name, value]) => [`${name}:`, formatCell(value)]));
  }

  /** Columns with no value at all are left out. Without rows, shows `empty` if there is one. */
  table<Row>(rows: readonly Row[], columns: Record<string, (row: Row) => Cell>, empty?: string): void {
    if (rows.length === 0) return empty === undefined ? undefined : this.text(empty);
    const filled = Object.entries(columns).filter(([, read]) => rows.some((row) => read(row) !== undefined));
    const isNumeric = filled.map(([, read]) => ['number', 'bigint'].includes(typeof read(rows[0]!)));
    const body = rows.map((row) => filled.map(([, read]) => formatCell(read(row))));
    this.#align([filled.map(([heading]) => heading.toUpperCase()), ...body], isNumeric);
  }

  #align(rows: string[][], isRightAligned: boolean[] = []): void {
    const widths = rows[0]!.map((_, column) =>
      rows.reduce((widest, row) => Math.max(widest, this.#widthOf(row[column]!)), 0),
    );
    const pad = (cell: string, column: number): string => {
      const padding = ' '.repeat(widths[column]! - this.#widthOf(cell));
      if (isRightAligned[column]) return padding + cell;
      return column === widths.length - 1 ? cell : cell + padding;
    };
    this.#blocks.push(rows.map((row) => row.map(pad).join('  ')));
  }
}

function formatCell(cell: Cell): string {
  if (cell === undefined) return '-';
  if (cell instanceof Date) return cell.toISOString();
  // A bigint is a position, which is for copying and has no separators.
  return typeof cell === 'number' ? formatNumber(cell) : escapeText(String(cell));
}
