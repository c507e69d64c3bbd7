import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { MessageSummary } from '../../src/model/descriptions.ts';
import type { Standing } from '../../src/server/http/views.ts';
import { act, type Json } from '../api.ts';
import { useLive } from '../hooks.ts';
import { ActionButton, ask, fellShort, type Report } from '../parts/actions.tsx';
import { mayRepair, Nothing, useAccess } from '../parts/account.tsx';
import { LaneLink } from '../parts/lane-table.tsx';
import { Badge, Card, Count, Fact, Heading, Loaded, StateBadge, TONES } from '../parts/layout.tsx';
import { Subject } from '../parts/repairs.tsx';
import { Block, FromNow, KeyLink, NameLink, Text } from '../parts/text.tsx';
import { Timeline } from '../parts/timeline.tsx';
import { words } from '../words/words.ts';

/** Named by its key, or else by its shard and its queue or its one message's position. */
type Lane = { topic: string; key?: string; shard?: string; queue?: string; unordered?: string };

const URGENCY = ['parked', 'stuck', 'failing', 'blocked'];
const { terms } = words;

export function KeyPage({ lane, id }: { lane: Lane; id: string | undefined }): VNode {
  const { topic, key, queue = '0', unordered } = lane;
  const [kind, title] =
    unordered === undefined
      ? [terms.queue, words.key.keyless(queue)]
      : [terms.position, words.key.unordered(unordered)];
  const [after, setAfter] = useState<string | undefined>(undefined);
  const live = useLive('key', { ...lane, id, after });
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
          <div class="story">
            <section class="stack" aria-label={words.key.standings}>
              {view.standings.length === 0 && (
                <Card>
                  <Nothing among="group">{words.key.noGroups}</Nothing>
                </Card>
              )}
              {view.standings.toSorted(byUrgency).map((standing) => (
                <StandingCard
                  key={standing.group}
                  lane={lane}
                  standing={standing}
                  isKnownKey={view.messages.some((message) => message.key === key)}
                />
              ))}
            </section>
            <Timeline {...view} onTurn={setAfter} />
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

function StandingCard(props: { lane: Lane; standing: Json<Standing>; isKnownKey: boolean }): VNode {
  const { lane, standing, isKnownKey } = props;
  const { group, state, head, lastError, holder, nextTryAt, stuck, behind, queue } = standing;
  // The hint about keyless messages is for someone who looks for a word that is no key.
  const cause =
    standing.cause.code === 'IDLE' && isKnownKey
      ? { ...standing.cause, mayBeKeyless: false }
      : standing.cause;
  return (
    <article class={`card standing ${TONES[state]}`} aria-label={group}>
      <header>
        <h2>
          <NameLink kind="group" name={group} />
        </h2>
        <StateBadge {...standing} />
      </header>
      <div class="stack">
        <p>
          <Text value={words.key.why(cause)} isWhole />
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
            <Fact label={terms.behind}>
              <Count value={standing.waiting} />
            </Fact>
            <Fact label={terms.holder}>{holder && <Text value={holder} />}</Fact>
            <Fact label={words.stuck.key}>
              {(behind ?? (state !== 'stuck' && stuck)) && (
                <LaneLink lane={{ topic: lane.topic, key: (behind ?? stuck)?.key, queue }} />
              )}
            </Fact>
            {stuck && (
              <>
                <Fact label={words.stuck.message}>
                  <Text value={stuck.id ?? ''} isWhole />
                </Fact>
                <Fact label={words.stuck.duration}>{words.stuck.time(stuck)}</Fact>
              </>
            )}
            <Fact label={words.key.nextTry}>{nextTryAt && <FromNow at={nextTryAt} />}</Fact>
          </dl>
        )}
        <Repairs lane={lane} standing={standing} />
      </div>
    </article>
  );
}

function Repairs({ lane, standing }: { lane: Lane; standing: Json<Standing> }): VNode | null {
  const { group, head, cause, attempts, state, behind } = standing;
  const { topic, key } = lane;
  const access = useAccess();
  if (!mayRepair(access, { group, topic })) return null;
  const isHeld = state === 'running' || state === 'stuck';
  const hasSetback = !behind && !isHeld && (attempts > 0 || state === 'parked' || cause.code === 'POSTPONED');
  // Only a stock consumer can be made to give up a message that it holds.
  const maySkip = hasSetback || (cause.code === 'QUEUE_STUCK' && cause.isStock);
  const retry = async (): Promise<Report> =>
    (await act('retry', { ...lane, group })).retried ? words.key.retried : fellShort(words.key.movedOn);
  return (
    <div class="buttons">
      {hasSetback && <ActionButton run={retry}>{words.key.retry}</ActionButton>}
      {maySkip && head && <button onClick={() => askToSkip(lane, group, head)}>{words.key.skip}</button>}
      {key !== undefined && access.isAllowed('write', 'topic', topic) && (
        <button class="last" onClick={() => askToReplay({ group, topic, key })}>
          {words.key.replay}
        </button>
      )}
    </div>
  );
}

function askToSkip(lane: Lane, group: string, { key, tag, position, preview }: Json<MessageSummary>): void {
  ask({
    title: words.key.skipTitle,
    effect: words.key.skipEffect,
    subject: (
      <Subject group={group} topic={lane.topic}>
        <Fact label={terms.key}>{key && <Text value={key} />}</Fact>
        <Fact label={terms.tag}>{tag && <Text value={tag} />}</Fact>
        <Fact label={terms.position}>{position}</Fact>
        <Fact label={terms.body}>{!!preview && <Block value={preview} />}</Fact>
        <Fact label={terms.deadLetters}>
          <label>
            <input name="deadLetter" type="checkbox" /> {words.key.keepAsLetter}
          </label>
        </Fact>
      </Subject>
    ),
    confirm: words.key.skipConfirm,
    isDestructive: true,
    async run(form) {
      const deadLetter = form.has('deadLetter') ? 'on' : undefined;
      const { skipped } = await act('skip', { ...lane, group, position, deadLetter });
      if (!skipped) return fellShort(words.key.movedOn);
      return deadLetter ? words.key.keptAsLetter : words.key.skipped;
    },
  });
}

function askToReplay(lane: { group: string; topic: string; key: string }): void {
  ask({
    title: words.key.replayTitle,
    effect: words.key.replayEffect,
    subject: (
      <Subject {...lane}>
        <Fact label={terms.key}>
          <Text value={lane.key} />
        </Fact>
        <Fact label={words.key.replayFrom}>
          <input
            name="from"
            type="datetime-local"
            step={1}
            max="9999-12-31T23:59:59"
            aria-label={words.key.replayFrom}
          />
          <p class="muted">{words.key.replayFromHint}</p>
        </Fact>
      </Subject>
    ),
    confirm: words.key.replayConfirm,
    isDestructive: true,
    async run(form) {
      const time = form.get('from') as string;
      const from = time === '' ? 'first' : new Date(time).toISOString();
      const { count } = await act('replay', { ...lane, from });
      return count > 0 ? words.key.replayed(count) : fellShort(words.key.nothingToReplay);
    },
  });
}
