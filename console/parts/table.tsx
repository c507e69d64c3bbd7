import type { ComponentChildren, VNode } from 'preact';
import { words } from '../words/words.ts';

export type Column<Row> = readonly [
  title: string,
  cell: (row: Row) => ComponentChildren,
  kind?: 'number' | 'wide',
];

interface TableProps<Row> {
  rows: readonly Row[];
  /** `false` stands for a column that is left out. */
  columns: readonly (Column<Row> | false)[];
  /** Rows come and go, and a click must not land on a link that has become another's. */
  idOf: (row: Row) => unknown;
  /** How many there are, if `rows` is not all. */
  total?: number;
  rowsMax?: number;
}

export function Table<Row>({
  rows,
  idOf,
  total = rows.length,
  rowsMax = 1024,
  ...props
}: TableProps<Row>): VNode {
  const columns = props.columns.filter((column) => column !== false);
  const shown = rows.slice(0, rowsMax);
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map(([title, , kind]) => (
              <th class={kind}>{title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row) => (
            <tr key={JSON.stringify(idOf(row))}>
              {columns.map(([title, cell, kind]) => (
                <td class={kind} data-title={title}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {total > shown.length && <p class="footnote">{words.showing(shown.length, total)}</p>}
    </div>
  );
}
