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
  file?: string;
  keyField?: string;
  tagField?: string;
  skip?: number;
}

export function addSendCommand(program: Command, session: Session): void {
  program
    .command('send <topic> [body]')
    .description('send one message, or a file of them in order')
    .option('--key <key>', 'what to order by')
    .option('--tag <tag>', 'what consumers can filter by')
    .option('--property <name=value>', 'a property; may be repeated', addProperty)
    .option('--file <file>', 'JSON Lines or a JSON array, a message for each value; - is standard input')
    .addOption(
      new Option('--key-field <name>', 'take each key from this field, or a.nested.one').conflicts('key'),
    )
    .addOption(new Option('--tag-field <name>', 'take each tag from this field').conflicts('tag'))
    .option('--skip <count>', "leave out the file's first messages, to go on after a stop", parseWholeNumber)
    .action(async (topic: string, body: string | undefined, flags: SendFlags) => {
      const { key, tag, property: properties, file, keyField, tagField, skip } = flags;
      const envelope = { topic, key, tag, properties };
      if (file !== undefined) {
        if (body !== undefined) throw new UsageError('Give a body or --file, not both');
        checkMessage({ ...envelope, body: file });
        const { sendFile } = await import('../send-file.ts');
        return sendFile(session, { file, envelope, keyField, tagField, skip: skip ?? 0 });
      }
      if (body === undefined) throw new UsageError('Give a body, or --file (--file - reads standard input)');
      if ((keyField ?? tagField ?? skip) !== undefined) {
        throw new UsageError('--key-field, --tag-field and --skip go with --file');
      }
      return sendOne(session, { ...envelope, body });
    });
}

async function sendOne(session: Session, message: OutgoingMessage): Promise<void> {
  checkMessage(message);
  const producer = new Producer(await session.reachBroker());
  session.warnIfNotStock('topic', message.topic);
  try {
    const result = await producer.send(message);
    const { id, queue, offset } = result;
    await session.output.report(
      result,
      `Sent ${id} to queue ${queue.queueId} of ${quote(queue.topic)}, at offset ${offset}.`,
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
