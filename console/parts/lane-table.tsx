import type { VNode } from 'preact';
import type { GroupLane } from '../../src/server/http/views.ts';
import type { Json } from '../api.ts';
import { type LaneName, linkToLane } from '../links.ts';
import { words } from '../words/words.ts';
import { Count, StateBadge } from './layout.tsx';
import { Table } from './table.tsx';
import { FromNow, NameLink, Text } from './text.tsx';

type Lane = Json<GroupLane>;

export function LaneTable(props: { lanes: Lane[]; total: number; showsGroup?: boolean }): VNode {
  const { terms } = words;
  return (
    <Table
      rows={props.lanes}
      total={props.total}
      idOf={({ group, topic, key, queue, unordered }) => [group, topic, key, queue, unordered]}
      columns={[
        [terms.key, (lane) => <LaneLink lane={lane} />],
        [terms.state, ({ state }) => <StateBadge state={state} />],
        !!props.showsGroup && [terms.group, ({ group }) => <NameLink kind="group" name={group} />],
        [terms.topic, ({ topic }) => <NameLink kind="topic" name={topic} />],
        [terms.stored, ({ head }) => head && <FromNow at={head.storedAt} />],
        [terms.behind, ({ waiting }) => <Count value={waiting} />, 'number'],
        [terms.attempts, ({ attempts, stuck }) => <Count value={stuck ? undefined : attempts} />, 'number'],
        [terms.problem, (lane) => <Problem lane={lane} />, 'wide'],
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
