import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { GroupHealth } from '../../src/server/http/views.ts';
import type { Answer } from '../api.ts';
import type { Sample } from '../history.ts';
import type { Live } from '../hooks.ts';
import { linkTo } from '../links.ts';
import { Nothing } from '../parts/hidden.tsx';
import { Badge, Card, Count, Heading, Loaded } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';
import { NameLink } from '../parts/text.tsx';
import { words } from '../words/words.ts';

type Overview = Answer<'overview'>;

const ROWS_MAX = 200;
const { terms } = words;

export function TopicsPage({
  overview,
  history,
}: {
  overview: Live<Overview>;
  history: readonly Sample[];
}): VNode {
  return (
    <ListPage title={terms.topics} overview={overview}>
      {({ topics, groups, hides }, isWanted) => {
        if (topics.length === 0) return <NoTopics />;
        const readersOf = (topic: string): { name: string; lag: number }[] =>
          groups.flatMap(({ name, lags }) =>
            lags.filter((on) => on.topic === topic).map(({ lag }) => ({ name, lag })),
          );
        // The slowest group may be a hidden one.
        const lagOf = (topic: string): number | undefined =>
          hides.groups ? undefined : Math.max(0, ...readersOf(topic).map(({ lag }) => lag));
        return (
          <Table
            rows={topics.filter(isWanted)}
            rowsMax={ROWS_MAX}
            idOf={({ name }) => name}
            columns={[
              [terms.topic, ({ name }) => <NameLink kind="topic" name={name} />],
              [
                terms.queues,
                ({ queues, global }) => (global ? <Badge>{terms.global}</Badge> : queues),
                'number',
              ],
              [terms.rate, ({ name }) => <Count value={history.at(-1)?.rates?.get(name)} />, 'number'],
              [terms.retained, ({ messages }) => <Count value={messages} />, 'number'],
              [terms.lag, ({ name }) => <Count value={lagOf(name)} />, 'number'],
              [
                terms.groups,
                ({ name }) => <Names kind="group" names={readersOf(name).map((group) => group.name)} />,
              ],
            ]}
          />
        );
      }}
    </ListPage>
  );
}

export function GroupsPage({ overview }: { overview: Live<Overview> }): VNode {
  return (
    <ListPage title={terms.groups} overview={overview}>
      {({ groups }, isWanted) =>
        groups.length === 0 ? (
          <NoGroups />
        ) : (
          <GroupTable groups={groups.filter(isWanted)} rowsMax={ROWS_MAX} />
        )
      }
    </ListPage>
  );
}

/** Those in trouble first, and otherwise by name, so that rows stay where they are while the lag moves. */
export function GroupTable({ groups, rowsMax }: { groups: GroupHealth[]; rowsMax: number }): VNode {
  const troubleOf = ({ parked, stuck, failing, deadLetters, members, lag }: GroupHealth): number =>
    parked + stuck > 0 ? 2 : Number(failing + deadLetters > 0 || (members === 0 && lag > 0));
  return (
    <Table
      rows={groups.toSorted((a, b) => troubleOf(b) - troubleOf(a))}
      rowsMax={rowsMax}
      idOf={({ name }) => name}
      columns={[
        [terms.group, ({ name }) => <NameLink kind="group" name={name} />],
        [terms.topics, ({ lags }) => <Names kind="topic" names={lags.map(({ topic }) => topic)} />],
        [
          terms.members,
          ({ members, lag }) =>
            members || <Badge tone={lag > 0 ? 'warn' : 'plain'}>{words.group.noConsumer}</Badge>,
          'number',
        ],
        [terms.lag, ({ lag }) => <Count value={lag} />, 'number'],
        [terms.failing, ({ failing }) => <Count value={failing} tone="warn" />, 'number'],
        [terms.parked, ({ parked }) => <Count value={parked} tone="bad" />, 'number'],
        [words.states.stuck, ({ stuck }) => <Count value={stuck} tone="bad" />, 'number'],
        [
          terms.deadLetters,
          ({ name, deadLetters }) => <DeadLetterCount group={name} count={deadLetters} />,
          'number',
        ],
      ]}
    />
  );
}

export function Names({ kind, names }: { kind: 'topic' | 'group'; names: string[] }): VNode {
  return (
    <span class="names">
      {names.map((name) => (
        <NameLink key={name} kind={kind} name={name} />
      ))}
    </span>
  );
}

export function NoTopics(): VNode {
  return (
    <Nothing among="topics" command="ordermq send orders created --key order-17">
      {words.overview.noTopics}
    </Nothing>
  );
}

export function NoGroups(): VNode {
  return (
    <Nothing among="groups" command="ordermq consume orders --group billing">
      {words.overview.noGroups}
    </Nothing>
  );
}

function DeadLetterCount({ group, count }: { group: string; count: number }): VNode {
  const figure = <Count value={count} tone="warn" />;
  return count > 0 ? <a href={linkTo('dead-letters', { group })}>{figure}</a> : figure;
}

function ListPage(props: {
  title: string;
  overview: Live<Overview>;
  children: (overview: Overview, isWanted: (item: { name: string }) => boolean) => ComponentChildren;
}): VNode {
  const [filter, setFilter] = useState('');
  const isWanted = ({ name }: { name: string }): boolean => name.toLowerCase().includes(filter.toLowerCase());
  return (
    <>
      <Heading title={props.title}>
        <input
          placeholder={words.filter}
          aria-label={words.filter}
          onInput={(event) => setFilter(event.currentTarget.value)}
        />
      </Heading>
      <Loaded live={props.overview}>{(data) => <Card>{props.children(data, isWanted)}</Card>}</Loaded>
    </>
  );
}
