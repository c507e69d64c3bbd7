import type { VNode } from 'preact';
import type { GroupLane } from '../../src/server/http/views.ts';
import type { Json } from '../api.ts';
import { type LaneName, linkToLane } from '../links.ts';
import { words } from '../words/words.ts';
import { StateBadge } from './layout.tsx';
import { Rows } from './table.tsx';
import { FromNow, Text } from './text.tsx';

type Lane = Json<GroupLane>;

export function LaneTable(props: { lanes: Lane[]; total: number; showsGroup?: boolean }): VNode {
  const { terms } = words;
  return (
    <Rows
      rows={props.lanes}
      idOf={({ group, topic, key, queue, unordered }) => [group, topic, key, queue, unordered]}
      columns={[
        { title: terms.key, kind: 'name', cell: (lane) => <LaneLink lane={lane} /> },
        { title: terms.state, cell: ({ state }) => <StateBadge state={state} /> },
        !!props.showsGroup && {
          title: terms.group,
          kind: 'name',
          link: 'group',
          value: ({ group }) => group,
        },
        { title: terms.topic, kind: 'name', link: 'topic', value: ({ topic }) => topic },
        { title: terms.stored, cell: ({ head }) => head && <FromNow at={head.storedAt} /> },
        { title: terms.behind, kind: 'number', value: ({ waiting }) => waiting },
        {
          title: terms.attempts,
          kind: 'number',
          value: ({ attempts, stuck }) => (stuck ? undefined : attempts),
        },
        { title: terms.problem, kind: 'prose', cell: (lane) => <Problem lane={lane} /> },
      ]}
    />
  );
}

function Problem({ lane: { stuck, queue, lastError = '' } }: { lane: Lane }): VNode {
  if (!stuck) return <Text value={lastError} />;
  return (
    <>
      <div>{words.stuck.summary(queue?.queueId ?? 0, stuck.offset, words.stuck.time(stuck))}</div>
      <div class="muted">
        <Text value={stuck.id ?? ''} />
      </div>
    </>
  );
}

export function LaneLink({ lane }: { lane: LaneName }): VNode {
  const { key, queue, unordered } = lane;
  if (unordered) return <a href={linkToLane(lane)}>{words.key.unordered(unordered.position)}</a>;
  return (
    <a class={key === undefined ? undefined : 'key'} href={linkToLane(lane)}>
      {key === undefined ? words.key.keyless(String(queue?.queueId ?? 0)) : <Text value={key} />}
    </a>
  );
}
