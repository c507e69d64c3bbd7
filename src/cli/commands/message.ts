import { isUtf8 } from 'node:buffer';
import { type Command, Option } from 'commander';
import type { StoredMessage } from '../../index.ts';
import { UsageError } from '../errors.ts';
import { type Output, toJson } from '../output.ts';
import type { Session } from '../session.ts';
import { quote, shorten } from '../text.ts';
import { parseCount } from '../values.ts';
import type { View } from '../view.ts';

export function addMessageCommands(program: Command, session: Session): void {
  program
    .command('message')
    .description('look messages up')
    .command('find <topic>')
    .description('show the retained messages with a key or an id, oldest first')
    .option('--key <key>', 'an ordering key, or one word of the KEYS property')
    .addOption(new Option('--id <id>', 'a message id').conflicts('key'))
    .option('--limit <count>', 'the most to show', parseCount, 100)
    .option('--after <mark>', 'go on with older ones, from where the last list ended')
    .action(async (topic: string, flags: { key?: string; id?: string; limit: number; after?: string }) => {
      const { key, id, limit, after } = flags;
      if (key === undefined && id === undefined) throw new UsageError('Give --key or --id');
      const messages = await (await session.admin()).findMessages({ topic, key, id, limit, after });
      if (messages.length === 0) {
        const wanted = key === undefined ? `the id ${quote(id!)}` : `the key ${quote(key)}`;
        throw new Error(`No retained message of ${quote(topic)} has ${wanted}`);
      }
      await session.output.show(messages.map(printable), (view) => {
        if (key === undefined) for (const message of messages) drawMessage(view, message);
        else drawTimeline(view, messages);
      });
      if (messages.next) session.output.note(`There are older ones. For the next: --after ${messages.next}`);
    });
}

/** On one line. Resolves to whether the operating system took it. */
export function printMessage(output: Output, message: StoredMessage): Promise<boolean> {
  if (output.isJson) return output.print([toJson(printable(message))]);
  const { key, tag } = message;
  return output.print([[key, tag && `[${tag}]`, bodyText(message)].filter(Boolean).join('  ')]);
}

/** A message for JSON. A body that is not text is also given exactly, as `bodyBase64`. */
function printable(message: StoredMessage): object {
  const { key = null, tag = null, body, ...rest } = message;
  const bodyBase64 = isUtf8(body) ? undefined : body.toString('base64');
  return { key, tag, body: body.toString(), bodyBase64, ...rest };
}

function bodyText({ body }: StoredMessage): string {
  return isUtf8(body) ? body.toString() : `base64:${body.toString('base64')}`;
}

function drawTimeline(view: View, messages: StoredMessage[]): void {
  view.table(messages, {
    stored: ({ storedAt }) => storedAt,
    ...(messages.some(({ dueAt }) => dueAt) && { due: ({ dueAt }: StoredMessage) => dueAt }),
    id: ({ id }) => id,
    position: ({ position }) => position,
    tag: ({ tag }) => tag,
    body: (message) => shorten(bodyText(message), 60),
  });
}

function drawMessage(view: View, message: StoredMessage): void {
  const { queue, properties } = message;
  view.facts({
    Id: message.id,
    Key: message.key,
    Tag: message.tag,
    Queue: `${queue.queueId} on ${quote(queue.brokerName)}`,
    Offset: message.offset,
    Position: message.position,
    Sent: message.bornAt,
    Stored: message.storedAt,
    ...(message.dueAt && { Due: message.dueAt }),
    Properties: Object.keys(properties).length > 0 ? JSON.stringify(properties) : undefined,
    Body: bodyText(message),
  });
}
