import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { LIMITS } from '../../src/model/limits.ts';
import type { Answer } from '../api.ts';
import { useLive } from '../hooks.ts';
import { words } from '../words/words.ts';
import { LaneTable } from './lane-table.tsx';
import { Card, Empty, Loaded } from './layout.tsx';
import { CursorPager, useCursors } from './pager.tsx';
import { RetryAllButton } from './repairs.tsx';
import { Table } from './table.tsx';
import { Text } from './text.tsx';

type Subscription = { group: string; topic: string };

const ERRORS_A_PAGE = 5;
const { terms, repair } = words;

/** A group's unfinished lanes of one topic, and their errors. */
export function Lanes(subscription: Subscription): VNode {
  // Once it has been typed in, the field stays, whatever the broker answers.
  const [typed, setTyped] = useState<string | undefined>(undefined);
  const errorIncludes = typed || undefined;
  const cursors = useCursors();
  const live = useLive('keys', { ...subscription, errorIncludes, after: cursors.after });

  function narrow(text: string): void {
    setTyped(text);
    cursors.setTrail([]);
  }

  return (
    <Loaded live={live}>
      {({ lanes, next, errors }) => (
        <>
          {(errors.errors.length > 0 || typed !== undefined) && (
            <Card
              title={repair.errors}
              aside={
                <>
                  <input
                    placeholder={repair.errorIncludes}
                    aria-label={repair.errorIncludes}
                    spellcheck={false}
                    maxLength={LIMITS.errorChars}
                    value={errorIncludes ?? ''}
                    onInput={({ currentTarget }) => narrow(currentTarget.value)}
                  />
                  {errors.parked > 0 && (
                    <RetryAllButton {...subscription} errorIncludes={errorIncludes}>
                      {errorIncludes === undefined ? repair.retryAll : repair.retryMatching}
                    </RetryAllButton>
                  )}
                </>
              }
            >
              {errors.errors.length > 0 && <Errors {...subscription} errors={errors.errors} />}
            </Card>
          )}
          <Card title={words.group.lanes}>
            {lanes.length > 0 ? (
              <LaneTable lanes={lanes} />
            ) : (
              <Empty>{emptiness(errorIncludes, cursors.after)}</Empty>
            )}
            <CursorPager cursors={cursors} next={next} />
          </Card>
        </>
      )}
    </Loaded>
  );
}

function Errors({ errors, ...subscription }: Subscription & Pick<Answer<'keys'>['errors'], 'errors'>): VNode {
  return (
    <Table
      rows={errors}
      pageRows={ERRORS_A_PAGE}
      hasFilter={false}
      idOf={({ error }) => error}
      columns={[
        { title: terms.lastError, kind: 'prose', cell: ({ error }) => <Text value={error} /> },
        { title: terms.parked, kind: 'number', value: ({ parked }) => parked, tone: 'bad' },
        { title: terms.failing, kind: 'number', value: ({ failing }) => failing, tone: 'warn' },
        {
          title: '',
          cell: ({ error, parked }) =>
            // Every error includes the empty one.
            parked > 0 &&
            error !== '' && (
              <div class="buttons">
                <RetryAllButton {...subscription} errorIncludes={error}>
                  {repair.retryMatching}
                </RetryAllButton>
              </div>
            ),
        },
      ]}
    />
  );
}

function emptiness(errorIncludes: string | undefined, after: string | undefined): string {
  if (after !== undefined) return words.table.noMore;
  return errorIncludes === undefined ? words.group.noLanes : words.table.noMatch;
}
