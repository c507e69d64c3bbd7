import type { VNode } from 'preact';
import type { KeyMessage, Progress, Standing } from '../../src/server/http/views.ts';
import type { Answer, Json } from '../api.ts';
import { formatMoment } from '../format.ts';
import { words } from '../words/words.ts';
import { Badge, Card, Empty, Fact, type Tone, TONES } from './layout.tsx';
import { Block, Text } from './text.tsx';

const PROGRESS_TONES = {
  finished: 'good',
  filtered: 'plain',
  deadLettered: 'warn',
  behind: 'plain',
} as const;
const { terms } = words;

export function Timeline({ messages, standings, isPartial }: Answer<'key'>): VNode {
  const hint = isPartial ? words.key.partial : standings.length > 0 && words.key.finishedHint;
  return (
    <Card title={words.key.timeline} aside={messages.length > 0 && hint}>
      {messages.length === 0 && <Empty>{words.key.noMessages}</Empty>}
      <ol class="timeline">
        {messages.map((message) => (
          <Entry
            key={`${message.queue.brokerName} ${message.position}`}
            message={message}
            standings={standings}
          />
        ))}
      </ol>
    </Card>
  );
}

function Entry({ message, standings }: { message: Json<KeyMessage>; standings: Json<Standing>[] }): VNode {
  const { tag, storedAt, dueAt, body, progress } = message;
  const marks = progress.map((step, index) => markOf(step, standings[index]!));
  const isBehind = progress.includes('behind') || progress.length === 0;
  const tone = (['bad', 'warn', 'busy'] as const).find((urgent) =>
    marks.some((mark) => mark.tone === urgent),
  );
  return (
    <li class={tone ?? (isBehind || progress.includes('head') ? 'plain' : 'good')}>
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

function markOf(
  step: Progress,
  { group, state }: Json<Standing>,
): { group: string; tone: Tone; label: string } {
  if (step === 'head') return { group, tone: TONES[state], label: words.states[state] };
  return { group, tone: PROGRESS_TONES[step], label: words.key.progress[step] };
}

function bodyText({ encoding, start, isWhole }: KeyMessage['body']): string {
  return (encoding === 'hex' ? start.replace(/..(?!$)/g, '$& ') : start) + (isWhole ? '' : ' …');
}
