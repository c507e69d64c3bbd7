import type { VNode } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import type { KeyMessage, Progress, Standing } from '../../src/server/http/views.ts';
import type { Answer, Json } from '../api.ts';
import { formatMoment } from '../format.ts';
import { words } from '../words/words.ts';
import { Badge, Card, Empty, Fact, stateOf, type Tone, TONES } from './layout.tsx';
import { Pager } from './pager.tsx';
import { Block, Text } from './text.tsx';

const PROGRESS_TONES: Record<Exclude<Progress, 'head' | 'otherGroup'>, Tone> = {
  finished: 'good',
  skipped: 'warn',
  deadLettered: 'warn',
  redriven: 'plain',
  purged: 'warn',
  filtered: 'plain',
  unknown: 'plain',
  behind: 'plain',
};
const { terms } = words;

export function Timeline(props: Answer<'key'> & { onTurn: (after: string) => void }): VNode {
  const { messages, standings, focus, older, newer, onTurn } = props;
  const list = useRef<HTMLOListElement>(null);
  // Once for each page, and not whenever the focus moves: the operator may be reading.
  useLayoutEffect(() => {
    const focused = list.current!.querySelector<HTMLElement>('[aria-current=true]');
    list.current!.scrollTop = focused ? focused.offsetTop - list.current!.clientHeight / 3 : 0;
  }, [messages[0]?.position]);
  return (
    <Card title={words.key.timeline}>
      {messages.length === 0 && <Empty>{words.key.noMessages}</Empty>}
      <ol class="timeline" ref={list}>
        {messages.map((message) => (
          <Entry
            key={`${message.queue.brokerName} ${message.position}`}
            message={message}
            standings={standings}
            isFocus={message.position === focus?.position && message.queue.brokerName === focus.brokerName}
          />
        ))}
      </ol>
      <Pager
        labels={[words.key.older, words.key.newer]}
        onPrevious={older !== undefined && (() => onTurn(older))}
        onNext={newer !== undefined && (() => onTurn(newer))}
      />
    </Card>
  );
}

function Entry(props: { message: Json<KeyMessage>; standings: Json<Standing>[]; isFocus: boolean }): VNode {
  const { message, standings, isFocus } = props;
  const { tag, storedAt, dueAt, copy, body, progress } = message;
  const marks = progress.flatMap((step, index) => markOf(step, standings[index]!));
  const isDone = progress.includes('finished') && !progress.includes('behind') && !progress.includes('head');
  const tone = (['bad', 'warn', 'busy'] as const).find((urgent) =>
    marks.some((mark) => mark.tone === urgent),
  );
  return (
    <li class={tone ?? (isDone ? 'good' : 'plain')} aria-current={isFocus}>
      <header>
        {tag !== undefined && (
          <strong>
            <Text value={tag} />
          </strong>
        )}
        <time dateTime={storedAt} title={storedAt}>
          {formatMoment(storedAt)}
        </time>
        <span class="marks">
          {dueAt && <Badge tone="plain">{words.key.due(formatMoment(dueAt))}</Badge>}
          {marks.map(({ group, tone, label }) => (
            <Badge key={group} tone={tone}>
              <Text value={group} /> · {label}
            </Badge>
          ))}
        </span>
      </header>
      {copy && (
        <p class="muted">
          <Text value={words.key.copy[copy.kind](copy.group, copy.of)} isWhole />
        </p>
      )}
      {!dueAt && progress.length < standings.length && <p class="muted">{words.key.otherLane}</p>}
      <Block value={bodyText(body)} />
      <Details {...message} />
    </li>
  );
}

function Details({ id, queue, offset, position, body, properties }: Json<KeyMessage>): VNode {
  return (
    <details>
      <summary>
        {words.key.details} · {body.encoding === 'hex' && `${words.key.binary} · `}
        {words.key.size(body.sizeBytes)}
      </summary>
      <dl class="facts">
        <Fact label={terms.id}>
          <Text value={id} isWhole />
        </Fact>
        <Fact label={terms.queue}>
          <Text value={queue.brokerName} /> / {queue.queueId}
        </Fact>
        <Fact label={terms.offset}>{offset}</Fact>
        <Fact label={terms.position}>{position}</Fact>
        {Object.entries(properties).map(([name, value]) => (
          <Fact key={name} label={<Text value={name} />}>
            <Text value={value} isWhole />
          </Fact>
        ))}
      </dl>
    </details>
  );
}

/** A copy says whose it is, so the other groups get no mark on it. */
function markOf(step: Progress, standing: Json<Standing>): { group: string; tone: Tone; label: string }[] {
  const { group, state } = standing;
  if (step === 'otherGroup') return [];
  if (step === 'head') return [{ group, tone: TONES[state], label: stateOf(standing) }];
  return [{ group, tone: PROGRESS_TONES[step], label: words.key.progress[step] }];
}

function bodyText({ encoding, start, isWhole }: KeyMessage['body']): string {
  return (encoding === 'hex' ? start.replace(/..(?!$)/g, '$& ') : start) + (isWhole ? '' : ' …');
}
