import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { useEvent } from '../hooks.ts';
import { language } from '../words/language.ts';
import { words } from '../words/words.ts';
import { Count, Empty, type Tone } from './layout.tsx';
import { Pager } from './pager.tsx';
import { NameLink, Text } from './text.tsx';

/** The room that a column of each kind needs. A table that lacks it shows each row as a block. */
const WIDTHS_PX = { number: 70, short: 105, name: 170, prose: 220 };
const MARGINS_PX = 64;

export interface Column<Row> {
  readonly title: string;
  readonly kind?: keyof typeof WIDTHS_PX;
  /** What the column is sorted by. A text is also what the filter looks in. */
  readonly value?: (row: Row) => string | number | undefined;
  /** Without one, the value is shown: a number in its `tone`, a text as a `link`. */
  readonly cell?: (row: Row) => ComponentChildren;
  readonly tone?: Tone;
  readonly link?: 'topic' | 'group';
}

interface TableProps<Row> {
  /** Worst first. */
  rows: readonly Row[];
  /** `false` stands for a column that is left out. */
  columns: readonly (Column<Row> | false)[];
  /** Rows come and go, and a click must not land on a link that has become another's. */
  idOf: (row: Row) => unknown;
}

interface Order {
  readonly title: string;
  readonly direction: 'ascending' | 'descending';
}

const DESCENDING_FIRST = ['descending', 'ascending'] as const;
const FILTERED_FROM_ROWS = 10;
const collator = new Intl.Collator(language, { numeric: true });

/** Sorts, filters and pages rows that are all here. */
export function Table<Row>(props: TableProps<Row> & { pageRows?: number; hasFilter?: boolean }): VNode {
  const { pageRows = 25, hasFilter = props.rows.length > FILTERED_FROM_ROWS } = props;
  const [order, setOrder] = useState<Order | undefined>(undefined);
  const [filter, setFilter] = useState('');
  const [wantedPage, setPage] = useState(0);
  const columns = props.columns.filter((column) => column !== false);
  const rows = sorted(matching(props.rows, columns, filter), columns, order);
  const page = Math.max(0, Math.min(wantedPage, Math.ceil(rows.length / pageRows) - 1));
  const [start, end] = [page * pageRows, Math.min(rows.length, (page + 1) * pageRows)];

  /** Numbers begin with the largest. A third click brings back the worst first. */
  function turn({ title, kind }: Column<Row>): void {
    const [first, second] = kind === 'number' ? DESCENDING_FIRST : DESCENDING_FIRST.toReversed();
    if (order?.title !== title) setOrder({ title, direction: first! });
    else setOrder(order.direction === first ? { title, direction: second! } : undefined);
    setPage(0);
  }

  return (
    <>
      {(hasFilter || filter !== '') && (
        <div class="filters">
          <input
            placeholder={words.table.filter}
            aria-label={words.table.filter}
            spellcheck={false}
            onInput={({ currentTarget }) => {
              setFilter(currentTarget.value);
              setPage(0);
            }}
          />
        </div>
      )}
      {rows.length === 0 ? (
        <Empty>{words.table.noMatch}</Empty>
      ) : (
        <Rows {...props} rows={rows.slice(start, end)} order={order} onTurn={turn} />
      )}
      <Pager
        onPrevious={start > 0 && (() => setPage(page - 1))}
        onNext={end < rows.length && (() => setPage(page + 1))}
      >
        {words.table.range(start + 1, end, rows.length)}
      </Pager>
    </>
  );
}

/** Shows rows as they are given, such as one page of a list that the broker filters and pages. */
export function Rows<Row>(
  props: TableProps<Row> & { order?: Order | undefined; onTurn?: (column: Column<Row>) => void },
): VNode {
  useEvent(window, 'resize');
  const { rows, idOf, order, onTurn } = props;
  const columns = props.columns.filter((column) => column !== false);
  const neededPx = columns.reduce((sum, { kind = 'short' }) => sum + WIDTHS_PX[kind], MARGINS_PX);
  return (
    <div class={innerWidth < neededPx ? 'table blocks' : 'table'}>
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <th class={column.kind} aria-sort={order?.title === column.title ? order.direction : undefined}>
                {onTurn && column.value && rows.length > 1 ? (
                  <button onClick={() => onTurn(column)}>{column.title}</button>
                ) : (
                  column.title
                )}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={JSON.stringify(idOf(row))}>
              {columns.map((column) => (
                <td class={column.kind} data-title={column.title}>
                  {cellOf(column, row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function cellOf<Row>({ cell, value: valueOf, kind, link, tone }: Column<Row>, row: Row): ComponentChildren {
  if (cell) return cell(row);
  const value = valueOf?.(row);
  if (typeof value !== 'string') return kind === 'number' && <Count value={value} tone={tone} />;
  return link ? <NameLink kind={link} name={value} /> : <Text value={value} />;
}

/** Those that have every word of `filter`, in any case. */
function matching<Row>(rows: readonly Row[], columns: Column<Row>[], filter: string): readonly Row[] {
  const wanted = filter.toLowerCase().match(/\S+/g);
  if (!wanted) return rows;
  return rows.filter((row) => {
    const texts = columns.map(({ value }) => value?.(row)).filter((value) => typeof value === 'string');
    const text = texts.join(' ').toLowerCase();
    return wanted.every((word) => text.includes(word));
  });
}

function sorted<Row>(rows: readonly Row[], columns: Column<Row>[], order: Order | undefined): readonly Row[] {
  const value = columns.find(({ title }) => title === order?.title)?.value;
  if (!value) return rows;
  const sign = order?.direction === 'descending' ? -1 : 1;
  return rows.toSorted((first, second) => {
    const [a = -1, b = -1] = [value(first), value(second)];
    return sign * (typeof a === 'number' && typeof b === 'number' ? a - b : collator.compare(`${a}`, `${b}`));
  });
}
