import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import type { Answer } from '../api.ts';
import { useLive } from '../hooks.ts';
import { goTo, type LaneName, linkTo, linkToLane } from '../links.ts';
import { Nothing } from '../parts/account.tsx';
import { LaneLink } from '../parts/lane-table.tsx';
import { Card, Heading, Loaded } from '../parts/layout.tsx';
import { Table } from '../parts/table.tsx';
import { FromNow, Text } from '../parts/text.tsx';
import { words } from '../words/words.ts';

export function SearchBox(): VNode {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    function focusOnSlash(event: KeyboardEvent): void {
      if (event.key !== '/' || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      input.current!.focus();
      input.current!.select();
    }
    addEventListener('keydown', focusOnSlash);
    return () => removeEventListener('keydown', focusOnSlash);
  }, []);

  function submit(event: SubmitEvent): void {
    event.preventDefault();
    goTo(linkTo('search', { text: input.current!.value }));
  }

  const label = words.key.search;
  return (
    <form class="search" role="search" onSubmit={submit}>
      <input ref={input} type="search" placeholder={label} aria-label={label} spellcheck={false} required />
      <kbd>/</kbd>
    </form>
  );
}

export function SearchPage({ text }: { text: string }): VNode {
  const live = useLive('search', { text }, Infinity);
  useEffect(() => {
    const [only, another] = live.data?.matches ?? [];
    if (only && !another) location.replace(linkToLane(laneOf(only), only.id));
  }, [live.data]);

  return (
    <>
      <Heading kind={words.key.results} title={<Text value={text} isWhole />} />
      <Loaded live={live}>
        {({ matches }) => (
          <Card>
            {matches.length === 0 ? (
              <Nothing among="topic">{words.key.notFound}</Nothing>
            ) : (
              <Table
                rows={matches}
                idOf={({ topic }) => topic}
                columns={[
                  {
                    title: words.terms.key,
                    kind: 'name',
                    cell: (match) => <LaneLink lane={laneOf(match)} id={match.id} />,
                  },
                  { title: words.terms.topic, kind: 'name', link: 'topic', value: ({ topic }) => topic },
                  { title: words.key.lastMessage, cell: ({ storedAt }) => <FromNow at={storedAt} /> },
                ]}
              />
            )}
          </Card>
        )}
      </Loaded>
    </>
  );
}

function laneOf({ topic, key, shard = '', queue, unordered }: Answer<'search'>['matches'][number]): LaneName {
  return {
    topic,
    key,
    queue: queue === undefined ? undefined : { topic, brokerName: shard, queueId: queue },
    unordered: unordered === undefined ? undefined : { brokerName: shard, position: unordered },
  };
}
