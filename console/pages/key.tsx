import type { VNode } from 'preact';
import type { MessageSummary } from '../../src/model/descriptions.ts';
import type { Standing } from '../../src/server/http/views.ts';
import { act, type Json } from '../api.ts';
import { useLive } from '../hooks.ts';
import { ActionButton, ask } from '../parts/actions.tsx';
import { mayRepair, Nothing, useAccess } from '../parts/account.tsx';
import { LaneLink } from '../parts/lane-table.tsx';
import { Badge, Card, Count, Fact, Heading, Loaded, StateBadge, TONES } from '../parts/layout.tsx';
import { Block, FromNow, KeyLink, NameLink, Text } from '../parts/text.tsx';
import { Timeline } from '../parts/timeline.tsx';
import { words } from '../words/words.ts';

/** Named by its key, or else by its shard and its queue or its one message's position. */
type Lane = { topic: string; key?: string; shard?: string; queue?: string; unordered?: string };

const URGENCY = ['parked', 'stuck', 'failing', 'blocked'];
const { terms } = words;

export function KeyPage({ lane }: { lane: Lane }): VNode {
  const { topic, key, queue = '0', unordered } = lane;
  const [kind, title] =
    unordered === undefined
      ? [terms.queue, words.key.keyless(queue)]
      : [terms.position, words.key.unordered(unordered)];
  const live = useLive('key', lane);
  const place = (
    <>
      <NameLink kind="topic" name={topic} /> / {key === undefined ? kind : terms.key}
    </>
  );
  return (
    <>
      <Heading kind={place} title={key === undefined ? title : <Text value={key} isWhole />} />
      <Loaded live={live}>
        {(view) => (
          <div class={key === undefined ? undefined : 'story'}>
            <section class="stack" aria-label={words.key.standings}>
              {view.standings.length === 0 && (
                <Card>
                  <Nothing among="group">{words.key.noGroups}</Nothing>
                </Card>
              )}
              {view.standings.toSorted(byUrgency).map((standing) => (
                <StandingCard key={standing.group} lane={lane} standing={standing} />
              ))}
            </section>
            {key !== undefined && <Timeline {...view} />}
          </div>
        )}
      </Loaded>
    </>
  );
}

function byUrgency(a: Json<Standing>, b: Json<Standing>): number {
  const rankOf = ({ state }: Json<Standing>): number =>
    URGENCY.includes(state) ? URGENCY.indexOf(state) : URGENCY.length;
  return rankOf(a) - rankOf(b);
}

function StandingCard({ lane, standing }: { lane: Lane; standing: Json<Standing> }): VNode {
  const { group, state, head, attempts, lastError, holder, nextTryAt, stuck, queue } = standing;
  const mayAct = mayRepair(useAccess(), { group, topic: lane.topic });
  const retry = async (): Promise<string> =>
    (await act('retry', { ...lane, group })).retried ? words.key.retried : words.key.movedOn;
  return (
    <article class={`card standing ${TONES[state]}`} aria-label={group}>
      <header>
        <h2>
          <NameLink kind="group" name={group} />
        </h2>
        <StateBadge state={state} />
      </header>
      <div class="stack">
        <p>
          <Text value={words.key.why(standing)} isWhole />
        </p>
        {lastError !== undefined && <Block value={lastError} isError />}
        {head && (
          <dl class="facts">
            <Fact label={words.key.head}>
              {head.tag !== undefined && (
                <Badge>
                  <Text value={head.tag} />
                </Badge>
              )}{' '}
              <FromNow at={head.storedAt} />
            </Fact>
            <Fact label={terms.key}>
              {head.key !== undefined && head.key !== lane.key && (
                <KeyLink topic={lane.topic} name={head.key} />
              )}
            </Fact>
            <Fact label={terms.body}>
              {lane.key === undefined && head.preview !== undefined && <Block value={head.preview} />}
            </Fact>
            <Fact label={terms.behind}>
              <Count value={standing.waiting} />
            </Fact>
            <Fact label={terms.holder}>{holder && <Text value={holder} />}</Fact>
            {stuck && (
              <>
                <Fact label={words.stuck.message}>
                  <Text value={stuck.id ?? ''} isWhole />
                </Fact>
                <Fact label={words.stuck.key}>
                  {state !== 'stuck' && <LaneLink lane={{ topic: lane.topic, key: stuck.key, queue }} />}
                </Fact>
                <Fact label={words.stuck.duration}>{words.stuck.time(stuck)}</Fact>
              </>
            )}
            <Fact label={words.key.nextTry}>{nextTryAt && <FromNow at={nextTryAt} />}</Fact>
          </dl>
        )}
        {head && mayAct && (attempts > 0 || state === 'stuck') && (
          <div class="buttons">
            {attempts > 0 && <ActionButton run={retry}>{words.key.retry}</ActionButton>}
            <button onClick={() => askToSkip(lane, group, head)}>{words.key.skip}</button>
          </div>
        )}
      </div>
    </article>
  );
}

function askToSkip(lane: Lane, group: string, { key, tag, position, preview }: Json<MessageSummary>): void {
  ask({
    title: words.key.skipTitle,
    effect: words.key.skipEffect,
    subject: (
      <dl class="facts">
        <Fact label={terms.group}>
          <Text value={group} isWhole />
        </Fact>
        <Fact label={terms.key}>{key && <Text value={key} />}</Fact>
        <Fact label={terms.tag}>{tag && <Text value={tag} />}</Fact>
        <Fact label={terms.position}>{position}</Fact>
        <Fact label={terms.body}>{!!preview && <Block value={preview} />}</Fact>
      </dl>
    ),
    confirm: words.key.skipConfirm,
    isDestructive: true,
    run: async () =>
      (await act('skip', { ...lane, group, position })).skipped ? words.key.skipped : words.key.movedOn,
  });
}
