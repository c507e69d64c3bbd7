import { type Command, InvalidArgumentError, Option } from 'commander';
import { checkMessage, type OutgoingMessage, Producer } from '../../index.ts';
import { UsageError } from '../errors.ts';
import type { Session } from '../session.ts';
import { quote } from '../text.ts';
import { parseWholeNumber } from '../values.ts';

interface SendFlags {
  key?: string;
  tag?: string;
  property?: Record<string, string>;
  dedupId?: string;
  file?: string;
  keyField?: string;
  tagField?: string;
  dedupIdField?: string;
  skip?: number;
}

export function addSendCommand(program: Command, session: Session): void {
  program
    .command('send <topic> [body]')
    .description('send one message, or a file of them in order')
    .option('--key <key>', 'what to order by')
    .option('--tag <tag>', 'what consumers can filter by')
    .option('--property <name=value>', 'a property; may be repeated', addProperty)
    .option('--dedup-id <id>', "store it only once for this key and id, within the topic's dedup window")
    .option('--file <file>', 'JSON Lines or a JSON array, a message for each value; - is standard input')
    .addOption(
      new Option('--key-field <name>', 'take each key from this field, or a.nested.one').conflicts('key'),
    )
    .addOption(new Option('--tag-field <name>', 'take each tag from this field').conflicts('tag'))
    .option(
      '--dedup-id-field <name>',
      'take each dedup id from this field, so that the file can be sent again',
    )
    .option('--skip <count>', "leave out the file's first messages, to go on after a stop", parseWholeNumber)
    .action(async (topic: string, body: string | undefined, flags: SendFlags) => {
      const { key, tag, property: properties, dedupId, file, keyField, tagField, dedupIdField, skip } = flags;
      const envelope = { topic, key, tag, properties };
      if (file !== undefined) {
        if (body !== undefined) throw new UsageError('Give a body or --file, not both');
        if (dedupId !== undefined)
          throw new UsageError('Each message of a file needs its own id: use --dedup-id-field');
        checkMessage({ ...envelope, body: file });
        const { sendFile } = await import('../send-file.ts');
        return sendFile(session, { file, envelope, keyField, tagField, dedupIdField, skip: skip ?? 0 });
      }
      if (body === undefined) throw new UsageError('Give a body, or --file (--file - reads standard input)');
      if ((keyField ?? tagField ?? dedupIdField ?? skip) !== undefined) {
        throw new UsageError('--key-field, --tag-field, --dedup-id-field and --skip go with --file');
      }
      return sendOne(session, { ...envelope, body, dedupId });
    });
}

async function sendOne(session: Session, message: OutgoingMessage): Promise<void> {
  checkMessage(message);
  const producer = new Producer(await session.reachBroker());
  session.warnIfNotStock('topic', message.topic);
  try {
    const result = await producer.send(message);
    const { id, queue, offset, duplicate } = result;
    const place = `queue ${queue.queueId} of ${quote(queue.topic)}, at offset ${offset}`;
    await session.output.report(
      result,
      duplicate ? `Not stored again: it repeats ${id}, in ${place}.` : `Sent ${id} to ${place}.`,
    );
  } finally {
    await producer.close();
  }
}

function addProperty(text: string, earlier: Record<string, string> = {}): Record<string, string> {
  const [, name, value] = /^([^=]+)=(.*)$/s.exec(text) ?? [];
  if (name === undefined) throw new InvalidArgumentError('Expected name=value.');
  return { ...earlier, [name]: value! };
}
