import type { VNode } from 'preact';
import type { GroupHealth } from '../../src/server/http/views.ts';
import type { Answer, Json } from '../api.ts';
import type { Sample } from '../history.ts';
import type { Live } from '../hooks.ts';
import { linkTo } from '../links.ts';
import { Nothing, useAccess } from '../parts/account.tsx';
import { Badge, Card, Count, Heading, Loaded } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';
import { NameLink, Names } from '../parts/text.tsx';
import { words } from '../words/words.ts';

type Overview = Answer<'overview'>;
type Group = Json<GroupHealth>;
type Topic = Overview['topics'][number] & { groups: string[]; lag: number; rate: number | undefined };

const { terms } = words;

export function TopicsPage(props: { overview: Live<Overview>; history: readonly Sample[] }): VNode {
  return (
    <>
      <Heading title={terms.topics} />
      <Loaded live={props.overview}>
        {(overview) => (
          <Card>
            {overview.topics.length === 0 ? (
              <NoTopics />
            ) : (
              <TopicTable topics={topicsOf(overview, props.history)} />
            )}
          </Card>
        )}
      </Loaded>
    </>
  );
}

export function GroupsPage({ overview }: { overview: Live<Overview> }): VNode {
  return (
    <>
      <Heading title={terms.groups} />
      <Loaded live={overview}>
        {({ groups }) => <Card>{groups.length === 0 ? <NoGroups /> : <GroupTable groups={groups} />}</Card>}
      </Loaded>
    </>
  );
}

function topicsOf({ topics, groups }: Overview, history: readonly Sample[]): Topic[] {
  const rates = history.at(-1)?.rates;
  const byName = new Map<string, Topic>(
    topics.map((topic) => [topic.name, { ...topic, groups: [], lag: 0, rate: rates?.get(topic.name) }]),
  );
  for (const { name, lags } of groups.toSorted(worstFirst)) {
    for (const { topic: topicName, lag } of lags) {
      const topic = byName.get(topicName);
      topic?.groups.push(name);
      if (topic) topic.lag = Math.max(topic.lag, lag);
    }
  }
  return [...byName.values()];
}

function TopicTable({ topics }: { topics: Topic[] }): VNode {
  // The slowest group may be a hidden one.
  const knowsLag = useAccess().canSeeAll('group');
  return (
    <Table
      rows={topics.toSorted((a, b) => b.lag - a.lag)}
      idOf={({ name }) => name}
      columns={[
        { title: terms.topic, kind: 'name', link: 'topic', value: ({ name }) => name },
        {
          title: terms.queues,
          kind: 'number',
          value: ({ queues }) => queues,
          cell: ({ queues, global }) => (global ? <Badge>{terms.global}</Badge> : queues),
        },
        { title: terms.rate, kind: 'number', value: ({ rate }) => rate },
        { title: terms.retained, kind: 'number', value: ({ messages }) => messages },
        { title: terms.lag, kind: 'number', value: ({ lag }) => (knowsLag ? lag : undefined) },
        {
          title: terms.groups,
          kind: 'name',
          value: ({ groups }) => groups.join(' '),
          cell: ({ groups }) => groups.length > 0 && <Names kind="group" names={groups} />,
        },
      ]}
    />
  );
}

export function GroupTable({ groups, pageRows }: { groups: Group[]; pageRows?: number }): VNode {
  const topicsOf = ({ lags }: Group): string[] => lags.map(({ topic }) => topic);
  return (
    <Table
      rows={groups.toSorted(worstFirst)}
      pageRows={pageRows}
      idOf={({ name }) => name}
      columns={[
        {
          title: terms.group,
          kind: 'name',
          value: (group) => [group.name, ...topicsOf(group)].join(' '),
          cell: (group) => (
            <>
              <NameLink kind="group" name={group.name} />
              <div class="detail">
                <Names kind="topic" names={topicsOf(group)} />
              </div>
            </>
          ),
        },
        {
          title: terms.members,
          kind: 'number',
          value: ({ members }) => members,
          cell: ({ members, lag }) =>
            members || <Badge tone={lag > 0 ? 'warn' : 'plain'}>{words.none}</Badge>,
        },
        { title: terms.lag, kind: 'number', value: ({ lag }) => lag },
        { title: terms.failing, kind: 'number', value: ({ failing }) => failing, tone: 'warn' },
        { title: terms.parked, kind: 'number', value: ({ parked }) => parked, tone: 'bad' },
        { title: words.states.stuck, kind: 'number', value: ({ stuck }) => stuck, tone: 'bad' },
        {
          title: terms.deadLetters,
          kind: 'number',
          value: ({ deadLetters }) => deadLetters,
          cell: ({ name, deadLetters }) => <DeadLetterCount group={name} count={deadLetters} />,
        },
      ]}
    />
  );
}

/** What waits for a person comes before what may still mend by itself. */
function worstFirst(a: Group, b: Group): number {
  const isUnattended = ({ members, lag }: Group): number => Number(members === 0 && lag > 0);
  return (
    b.parked + b.stuck - (a.parked + a.stuck) ||
    b.failing - a.failing ||
    b.deadLetters - a.deadLetters ||
    isUnattended(b) - isUnattended(a) ||
    b.lag - a.lag
  );
}

export function NoTopics(): VNode {
  return (
    <Nothing among="topic" command="ordermq send orders created --key order-17">
      {words.overview.noTopics}
    </Nothing>
  );
}

export function NoGroups(): VNode {
  return (
    <Nothing among="group" command="ordermq consume orders --group billing">
      {words.overview.noGroups}
    </Nothing>
  );
}

function DeadLetterCount({ group, count }: { group: string; count: number }): VNode {
  const figure = <Count value={count} tone="warn" />;
  return count > 0 ? <a href={linkTo('dead-letters', { group })}>{figure}</a> : figure;
}
