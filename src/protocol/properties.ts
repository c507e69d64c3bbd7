// name 0x01 value 0x02 name 0x01 value ..., with no escaping. The last separator is optional.

export type Properties = Record<string, string>;

export const Property = {
  key: '__SHARDINGKEY',
  goKey: 'SHARDING_KEY',
  tag: 'TAGS',
  id: 'UNIQ_KEY',
  /** Words to find a message by, separated by spaces. */
  lookupKeys: 'KEYS',
  /** Set by the broker on a redriven dead letter: the one group that it is for. */
  onlyGroup: '__ONLY_GROUP',
  /** Set by the broker on each copy that it makes of a message: where and when the first was stored. */
  origin: '__ORIGIN',
  /** On a dead letter: why, after how many attempts, and the queue that it came from. */
  deadLetterError: '__DLQ_ERROR',
  deadLetterAttempts: '__DLQ_ATTEMPTS',
  deadLetterQueueId: '__DLQ_QUEUE_ID',
  /** On a retried message or dead letter: the topic that it came from. */
  originTopic: 'RETRY_TOPIC',
  originId: 'ORIGIN_MESSAGE_ID',
  delayLevel: 'DELAY',
  deliverAtMs: 'TIMER_DELIVER_MS',
  delayMs: 'TIMER_DELAY_MS',
  delaySeconds: 'TIMER_DELAY_SEC',
  transactional: 'TRAN_MSG',
} as const;

export const NAME_END = '\u0001';
export const VALUE_END = '\u0002';

export function hasSeparator(text: string): boolean {
  return text.includes(NAME_END) || text.includes(VALUE_END);
}

/** Names and values must be free of separators. */
export function encodeProperties(properties: Readonly<Record<string, string | undefined>>): string {
  let text = '';
  for (const name of Object.keys(properties)) {
    const value = properties[name];
    if (value !== undefined) text += `${text && VALUE_END}${name}${NAME_END}${value}`;
  }
  return text;
}

/** Where a name is repeated the last value counts, as in Java. */
export function decodeProperties(text: string): Properties {
  const properties: Properties = {};
  for (let start = 0; start < text.length;) {
    const separator = text.indexOf(VALUE_END, start);
    const end = separator < 0 ? text.length : separator;
    const nameEnd = text.indexOf(NAME_END, start);
    if (nameEnd < 0) break;
    if (nameEnd > start && nameEnd < end) {
      const name = nameIn(text, start, nameEnd);
      const value = text.slice(nameEnd + 1, end);
      if (name === '__proto__') Object.defineProperty(properties, name, { ...OWN_PROPERTY, value });
      else properties[name] = value;
    }
    start = end + 1;
  }
  return properties;
}

const USUAL_NAMES = [Property.id, Property.key, Property.tag];

/** A constant is a cheaper property name than a slice, which must first be looked up. */
function nameIn(text: string, start: number, end: number): string {
  for (const name of USUAL_NAMES)
    if (name.length === end - start && text.startsWith(name, start)) return name;
  return text.slice(start, end);
}

const OWN_PROPERTY = { enumerable: true, writable: true, configurable: true };

/** What a stored message is ordered by. An empty key is no key, since Java drops empty values. */
export function keyOf(properties: Readonly<Properties>): string | undefined {
  return properties[Property.key] || properties[Property.goKey] || undefined;
}
