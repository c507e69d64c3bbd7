import type { VNode } from 'preact';
import { say } from '../../src/model/wording.ts';
import type { Answer } from '../api.ts';
import { linkTo } from '../links.ts';
import type { Worry } from '../words/english.ts';
import { words } from '../words/words.ts';
import { LaneTable } from './lane-table.tsx';
import { Card, type Tone } from './layout.tsx';
import { RetryAllButton, UnsubscribeButton } from './repairs.tsx';
import { Table } from './table.tsx';
import { OnTopic, Text } from './text.tsx';

const ROWS_A_PAGE = 10;
const TONES: Record<Worry['code'], Tone> = {
  PARKED: 'bad',
  STUCK: 'bad',
  FAILING: 'warn',
  FAR_BEHIND: 'warn',
  ABANDONED: 'warn',
  UNATTENDED: 'plain',
};
const { terms, overview } = words;

export function worriesOf({ attention, groups }: Answer<'overview'>): Worry[] {
  const isListed = (group: string, topic: string): boolean =>
    attention.some((concern) => 'lag' in concern && concern.group === group && concern.topic === topic);
  const unattended = groups
    .filter(({ members }) => members === 0)
    .flatMap(({ name, lags }) => lags.map((on) => ({ ...on, code: 'UNATTENDED' as const, group: name })))
    .filter(({ group, topic, lag }) => lag > 0 && !isListed(group, topic));
  return [...attention, ...unattended.sort((a, b) => b.lag - a.lag)];
}

export function Attention(props: { worries: Worry[]; lanes: Answer<'overview'>['stuck'] }): VNode {
  const problemOf = (worry: Worry): string => say(overview.worries, worry);
  return (
    <Card title={overview.attention}>
      <Table
        rows={props.worries}
        pageRows={ROWS_A_PAGE}
        idOf={({ code, group, topic }) => [code, group, topic]}
        columns={[
          {
            title: terms.group,
            kind: 'name',
            value: ({ group, topic }) => `${group} ${topic}`,
            cell: ({ group, topic }) => (
              <>
                <a href={linkTo('group', { group, topic })}>
                  <Text value={group} />
                </a>
                <OnTopic name={topic} />
              </>
            ),
          },
          {
            title: terms.problem,
            kind: 'prose',
            value: problemOf,
            cell: (worry) => <span class={`problem ${TONES[worry.code]}`}>{problemOf(worry)}</span>,
          },
          { title: '', cell: (worry) => <div class="buttons">{remedyOf(worry)}</div> },
        ]}
      />
      {props.lanes.length > 0 && (
        <div class="section">
          <h3>{overview.worstLanes}</h3>
          <LaneTable lanes={props.lanes} showsGroup />
        </div>
      )}
    </Card>
  );
}

function remedyOf(worry: Worry): VNode | false {
  if (worry.code === 'ABANDONED') return <UnsubscribeButton {...worry} />;
  return worry.code === 'PARKED' && <RetryAllButton {...worry}>{words.repair.retryAll}</RetryAllButton>;
}
