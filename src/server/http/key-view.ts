// A key's story: where its messages are, and how far each group has got with them.
import { isUtf8 } from 'node:buffer';
import type { Admin } from '../../client/admin/admin.ts';
import type { StoredMessage } from '../../client/admin/find-messages.ts';
import type { LaneOptions } from '../../client/admin/options.ts';
import type { GroupDescription } from '../../model/descriptions.ts';
import { LIMITS } from '../../model/limits.ts';
import { Property } from '../../model/message.ts';
import { eitherOf, type Filterable, filterOf, type MessageFilter } from '../../model/message-filter.ts';
import { deadLetterTopicOf } from '../../model/names.ts';
import { describeGroups, gather, listOwnTopics } from './listings.ts';
import type { KeyMessage, KeyView, Progress, SearchResult, Standing } from './views.ts';

type Lane = Omit<LaneOptions, 'group'>;

interface Reader {
  readonly standing: Standing;
  readonly filter: MessageFilter;
  readonly deadLetters: readonly StoredMessage[];
}

const MESSAGES_MAX = 100;
const TEXT_BYTES_MAX = 4096;
const BINARY_BYTES_MAX = 128;

/** `text` is a key, perhaps pasted with space around it, or a message's id. */
export async function search(admin: Admin, text: string): Promise<SearchResult> {
  const topics = (await listOwnTopics(admin)).map(({ name }) => name);
  const trimmed = text.trim() || text;
  const lookups = [...new Set([text, trimmed])].map((key): { key?: string; id?: string } => ({ key }));
  for (const lookup of [...lookups, { id: trimmed }]) {
    const found = await gather(topics, (topic) => admin.findMessages({ topic, ...lookup, limit: 1 }));
    const matches = found.flat().flatMap(({ topic, storedAt, ...message }) => {
      const key = lookup.key ?? message.key;
      return key === undefined ? [] : [{ topic, key, storedAt }];
    });
    if (matches.length > 0) return { matches };
  }
  return { matches: [] };
}

export async function viewKey(admin: Admin, lane: Lane): Promise<KeyView> {
  const { topic, key } = lane;
  // Messages first: one that arrived after its lane was seen idle would be shown as finished.
  const messages = key === undefined ? [] : await admin.findMessages({ topic, key, limit: MESSAGES_MAX });
  const readers = await gather(await describeGroups(admin, topic), (group) => readerOf(admin, group, lane));
  const bodyBytes = messages.reduce((sum, { body }) => sum + body.length, 0);
  return {
    standings: readers.map(({ standing }) => standing),
    messages: messages.map((message) => {
      const { id, tag, queue, offset, position, storedAt, dueAt, properties } = message;
      const progress =
        message.key === key && !dueAt ? readers.map((reader) => progressOf(reader, message)) : [];
      const body = showBody(message.body);
      return {
        id,
        key: message.key,
        tag,
        queue,
        offset,
        position,
        storedAt,
        dueAt,
        properties,
        body,
        progress,
      };
    }),
    isPartial: messages.length === MESSAGES_MAX || bodyBytes >= LIMITS.readBytes / 2,
  };
}

async function readerOf(admin: Admin, description: GroupDescription, lane: Lane): Promise<Reader> {
  const { name: group, members, topics } = description;
  const {
    tags,
    filter,
    alsoWants,
    deadLettered = 0,
  } = topics.find(({ topic }) => topic === lane.topic) ?? {};
  const newest = filterOf({ tags, filter });
  const explanation = await admin.explainKey({ ...lane, group });
  const mayHaveDied = lane.key !== undefined && deadLettered > 0;
  const deadLetters = await gather(mayHaveDied ? [deadLetterTopicOf(group)] : [], (topic) =>
    admin.findMessages({ topic, key: lane.key, limit: MESSAGES_MAX }),
  );
  return {
    standing: { ...explanation, group, members: members.length },
    filter: alsoWants ? eitherOf(newest, filterOf(alsoWants)) : newest,
    deadLetters: deadLetters.flat(),
  };
}

function progressOf({ standing: { head }, filter, deadLetters }: Reader, message: StoredMessage): Progress {
  if (head?.queue.brokerName === message.queue.brokerName && message.position >= head.position) {
    if (message.position === head.position) return 'head';
    return filter.matches(asStored(message)) ? 'behind' : 'filtered';
  }
  // A redriven copy has the id of its dead letter, and is younger.
  const isItsLetter = ({ id, storedAt, properties }: StoredMessage): boolean =>
    id === message.id && properties[Property.originTopic] === message.topic && storedAt >= message.storedAt;
  if (deadLetters.some(isItsLetter)) return 'deadLettered';
  return filter.matches(asStored(message)) ? 'finished' : 'filtered';
}

/** Puts back the properties that a client shows as fields. */
function asStored({ properties, tag, key, id }: StoredMessage): Filterable {
  const fields = Object.entries({ [Property.tag]: tag, [Property.key]: key, [Property.id]: id });
  const present = fields.filter((field): field is [string, string] => field[1] !== undefined);
  return { tag, properties: { ...properties, ...Object.fromEntries(present) } };
}

function showBody(body: Buffer): KeyMessage['body'] {
  const isText = isUtf8(body);
  const bytes = body.subarray(0, isText ? TEXT_BYTES_MAX : BINARY_BYTES_MAX);
  return {
    encoding: isText ? 'utf8' : 'hex',
    // Streaming, so that a character that is cut in two is left out.
    start: isText ? new TextDecoder().decode(bytes, { stream: true }) : bytes.toString('hex'),
    sizeBytes: body.length,
    isWhole: bytes.length === body.length,
  };
}
