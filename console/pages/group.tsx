import type { VNode } from 'preact';
import type { MemberDescription, SubscriptionDescription } from '../../src/model/descriptions.ts';
import type { Answer } from '../api.ts';
import { total } from '../format.ts';
import { useLive } from '../hooks.ts';
import { linkTo } from '../links.ts';
import { LaneTable } from '../parts/lane-table.tsx';
import { Badge, Card, Count, Empty, Figure, Heading, Loaded, Notice } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';
import { NameLink, Names, Text } from '../parts/text.tsx';
import { words } from '../words/words.ts';

const { terms } = words;

export function GroupPage({ name }: { name: string }): VNode {
  const live = useLive('group', { group: name });
  const deadLetters = live.data?.deadLetters ?? 0;
  return (
    <>
      <Heading kind={terms.group} title={<Text value={name} isWhole />}>
        {deadLetters > 0 && (
          <a href={linkTo('dead-letters', { group: name })}>
            <Badge tone="warn">{words.deadLetters.count(deadLetters)}</Badge>
          </a>
        )}
      </Heading>
      <Loaded live={live}>{(group) => <Group {...group} />}</Loaded>
    </>
  );
}

function Group({ topics, lanes, members, refused }: Answer<'group'>): VNode {
  const lag = total(topics, (subscription) => subscription.lag);
  return (
    <>
      {members.length === 0 && <Notice tone={lag > 0 ? 'warn' : 'plain'}>{words.group.noMembers}</Notice>}
      {topics.some((subscription) => subscription.lanes.limitReached) && (
        <Notice tone="warn">{words.group.limitReached}</Notice>
      )}
      {topics.map((subscription) => (
        <Subscription key={subscription.topic} {...subscription} />
      ))}
      {refused.length > 0 && (
        <Card title={words.group.refused}>
          <Table
            rows={refused}
            idOf={({ id, address }) => [id, address]}
            columns={[
              { title: terms.id, kind: 'name', value: ({ id }) => id },
              { title: terms.address, value: ({ address }) => address },
              {
                title: words.group.reason,
                kind: 'prose',
                cell: ({ reason }) => <Text value={reason} isWhole />,
              },
            ]}
          />
        </Card>
      )}
      {(lanes.length > 0 || lag === 0) && (
        <Card title={words.group.lanes}>
          {lanes.length > 0 ? (
            <LaneTable lanes={lanes} total={total(topics, (subscription) => subscription.lanes.unfinished)} />
          ) : (
            <Empty>{words.group.noLanes}</Empty>
          )}
        </Card>
      )}
      {members.length > 0 && <Members members={members} />}
    </>
  );
}

function Subscription(subscription: SubscriptionDescription): VNode {
  const { topic, ordering, tags, filter, lanes, filteredTags, queues } = subscription;
  const { group } = words;
  const badges = (
    <>
      {tags !== '*' && (
        <Badge>
          {group.tags} <Text value={tags} />
        </Badge>
      )}
      {filter !== undefined && (
        <Badge>
          {group.filter} <Text value={filter} />
        </Badge>
      )}
      <Badge>{group.ordering[ordering]}</Badge>
    </>
  );
  return (
    <Card title={<NameLink kind="topic" name={topic} />} aside={badges}>
      <dl class="figures inner">
        <Figure label={terms.lag} value={subscription.lag} />
        <Figure label={terms.failing} value={lanes.failing} tone="warn" />
        <Figure label={terms.parked} value={lanes.parked} tone="bad" />
        {ordering === 'queue' && (
          <Figure label={words.states.stuck} value={queues.filter(({ stuck }) => stuck).length} tone="bad" />
        )}
        <Figure label={group.filtered} value={subscription.filtered} />
        <Figure label={group.skipped} value={subscription.skipped} />
        <Figure label={group.deadLettered} value={subscription.deadLettered} />
        <Figure label={group.expired} value={subscription.expired} tone="bad" />
      </dl>
      {filteredTags.length > 0 && (
        <p class="padded names">
          <span class="muted">{group.filteredTags}</span>
          {filteredTags.map(({ tag, count }) => (
            <Badge key={tag}>
              <Text value={tag ?? group.noTag} /> <Count value={count} />
            </Badge>
          ))}
        </p>
      )}
      <details class="section">
        <summary>{terms.queues}</summary>
        <Table
          rows={queues.toSorted((a, b) => b.maxOffset - b.committed - (a.maxOffset - a.committed))}
          idOf={({ brokerName, queueId }) => [brokerName, queueId]}
          columns={[
            { title: terms.shard, value: ({ brokerName }) => brokerName },
            { title: terms.queue, value: ({ queueId }) => String(queueId) },
            { title: group.committed, kind: 'number', value: ({ committed }) => committed },
            { title: group.end, kind: 'number', value: ({ maxOffset }) => maxOffset },
            ordering === 'queue' && { title: terms.holder, kind: 'name', value: ({ holder }) => holder },
          ]}
        />
      </details>
    </Card>
  );
}

function Members({ members }: { members: MemberDescription[] }): VNode {
  return (
    <Card title={terms.members}>
      <Table
        rows={members.toSorted((a, b) => Number(!!a.address) - Number(!!b.address))}
        idOf={({ id }) => id}
        columns={[
          { title: terms.id, kind: 'name', value: ({ id }) => id },
          {
            title: terms.address,
            value: ({ address }) => address,
            cell: ({ address }) => address ?? <Badge tone="warn">{words.group.disconnected}</Badge>,
          },
          { title: words.group.client, value: ({ client }) => client },
          { title: terms.topics, kind: 'name', cell: ({ topics }) => <Names kind="topic" names={topics} /> },
        ]}
      />
    </Card>
  );
}
