import type { VNode } from 'preact';
import { act, type Answer } from '../api.ts';
import { type Live, useLive } from '../hooks.ts';
import { linkTo } from '../links.ts';
import { ask } from '../parts/actions.tsx';
import { Nothing } from '../parts/account.tsx';
import { Badge, Card, Count, Empty, Fact, Heading, Loaded } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';
import { FromNow, KeyLink, NameLink, Text } from '../parts/text.tsx';
import { words } from '../words/words.ts';

const REFRESH_MS = 5000;
const { terms, deadLetters: said } = words;

/** Shows the letters of one group: `chosen`, or else the first that has any. */
export function DeadLettersPage(props: {
  overview: Live<Answer<'overview'>>;
  chosen: string | undefined;
}): VNode {
  return (
    <>
      <Heading title={terms.deadLetters} />
      <Loaded live={props.overview}>
        {(overview) => {
          const groups = overview.groups.filter(({ deadLetters }) => deadLetters > 0);
          const group = props.chosen ?? groups[0]?.name;
          const others = groups.filter(({ name }) => name !== group);
          return (
            <>
              {others.length > 0 && (
                <p class="names">
                  {others.map(({ name, deadLetters }) => (
                    <a key={name} href={linkTo('dead-letters', { group: name })}>
                      <Badge tone="warn">
                        <Text value={name} /> · {said.count(deadLetters)}
                      </Badge>
                    </a>
                  ))}
                </p>
              )}
              {group === undefined ? (
                <Card>
                  <Nothing among="group">{said.none}</Nothing>
                </Card>
              ) : (
                <Letters key={group} group={group} />
              )}
            </>
          );
        }}
      </Loaded>
    </>
  );
}

function Letters({ group }: { group: string }): VNode {
  return (
    <Loaded live={useLive('dead-letters', { group }, REFRESH_MS)}>
      {({ total, deadLetters, upTo }) =>
        total === 0 ? (
          <Card>
            <Empty>{said.none}</Empty>
          </Card>
        ) : (
          <Card
            title={<NameLink kind="group" name={group} />}
            aside={
              <>
                {said.count(total)}
                <button class="primary" onClick={() => askToDrain('redrive', { group, upTo }, total)}>
                  {said.redrive}
                </button>
                <button onClick={() => askToDrain('purge', { group, upTo }, total)}>{said.purge}</button>
              </>
            }
          >
            <Table
              rows={deadLetters}
              idOf={({ queue, position }) => [queue.brokerName, position]}
              columns={[
                {
                  title: terms.key,
                  kind: 'name',
                  cell: ({ topic, key }) => key !== undefined && <KeyLink topic={topic} name={key} />,
                },
                { title: terms.topic, kind: 'name', link: 'topic', value: ({ topic }) => topic },
                { title: terms.tag, value: ({ tag }) => tag },
                { title: terms.stored, cell: ({ storedAt }) => <FromNow at={storedAt} /> },
                { title: terms.attempts, kind: 'number', value: ({ attempts }) => attempts },
                { title: terms.body, kind: 'name', value: ({ preview }) => preview },
                { title: terms.lastError, kind: 'prose', value: ({ lastError }) => lastError },
              ]}
            />
          </Card>
        )
      }
    </Loaded>
  );
}

function askToDrain(
  action: 'redrive' | 'purge',
  shown: { group: string; upTo: string },
  total: number,
): void {
  ask({
    title: said[`${action}Title`],
    effect: said[`${action}Effect`],
    subject: (
      <dl class="facts">
        <Fact label={terms.group}>
          <Text value={shown.group} isWhole />
        </Fact>
        <Fact label={terms.deadLetters}>
          <Count value={total} />
        </Fact>
      </dl>
    ),
    confirm: said[`${action}Confirm`],
    isDestructive: action === 'purge',
    run: async () => (action === 'purge' ? said.purged : said.redriven)((await act(action, shown)).count),
  });
}
