import { hostname } from 'node:os';
import { DEFAULT_RETRY, type Ordering, type RetryPolicy, type StartPoint } from '../../model/consuming.ts';
import { messageOf, OrderMqError, quote } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import { filterOf, type MessageFilter } from '../../model/message-filter.ts';
import { checkGroupName, checkTopicName } from '../../model/names.ts';
import {
  checkInteger,
  checkOptionNames,
  CLIENT_OPTIONS,
  type ClientOptions,
  type OptionNames,
  TIMER_MS_MAX,
  type WaitOptions,
} from '../options.ts';
import type { Notice } from './reporter.ts';

export interface PushConsumerOptions extends ClientOptions {
  group: string;
  /** Required, unless there are `topics`. */
  topic?: string | undefined;
  /**
   * In place of `topic`, `tags` and `filter`: several topics, each with its tags or its filter, as in
   * `{ orders: '*', payments: { filter: 'total > 100' } }`. They share `concurrency`. Order holds within each.
   */
  topics?:
    Readonly<Record<string, string | { tags?: string | undefined; filter?: string | undefined }>> | undefined;
  /**
   * `'key'` (the default) shares the topic by key, and a failing key stops only itself. `'queue'` locks whole
   * queues, and can share a group with stock orderly consumers. On a real RocketMQ it is always `'queue'`.
   */
  ordering?: Ordering | undefined;
  /** Where a new group starts. Default: `'first'`. */
  from?: 'first' | 'last' | Date | undefined;
  /** `'*'` (the default), or tags as in `'created || paid'`. */
  tags?: string | undefined;
  /** In place of `tags`: SQL92 over a message's properties, as in `"region = 'eu' AND total > 100"`. */
  filter?: string | undefined;
  /** Handlers running at once. Default: 64. */
  concurrency?: number | undefined;
  retry?: RetryOptions | undefined;
  /** How long a silent member keeps its lanes. Renewed in the background. Default: 5,000. */
  leaseMs?: number | undefined;
  /** Aborts the handler's `signal` and counts a failure. The lane still waits for the handler to settle. */
  handlerTimeoutMs?: number | undefined;
  /** How long `start` keeps trying. Default: 30,000. */
  startTimeoutMs?: number | undefined;
  /** Names this member to operators. It need not be unique. Default: `host@pid`. */
  clientId?: string | undefined;
  /** Hears of trouble in the background, which the consumer keeps retrying. Default: a process warning. */
  onError?: ((error: OrderMqError) => void) | undefined;
  /** Hears what a user should know about delivery, such as a failed handler. Default: a process warning. */
  onNotice?: ((notice: Notice) => void) | undefined;
}

/** What happens when a handler throws. The message is tried again in place, while its lane waits. */
export interface RetryOptions {
  /** Counting the first. Default: no limit. */
  maxAttempts?: number | undefined;
  /** The first delay, which doubles with each failure. Default: 100. */
  delayMs?: number | undefined;
  /** Default: 30,000, or `delayMs` if that is longer. */
  maxDelayMs?: number | undefined;
  /**
   * After `maxAttempts`. `'park'` (the default): the lane waits for an operator. `'dead-letter'`: the message
   * goes to `%DLQ%<group>` and the lane goes on.
   */
  onExhausted?: 'park' | 'dead-letter' | undefined;
}

export interface Subscription {
  readonly topic: string;
  readonly filter: MessageFilter;
}

export interface Settings {
  readonly group: string;
  /** At least one, sorted by topic. */
  readonly subscriptions: readonly Subscription[];
  readonly ordering: Ordering;
  readonly from: StartPoint;
  readonly concurrency: number;
  readonly retry: RetryPolicy;
  readonly leaseMs: number;
  readonly handlerTimeoutMs: number | undefined;
  readonly startTimeoutMs: number;
  readonly clientId: string;
}

const OPTIONS: OptionNames<PushConsumerOptions> = {
  ...CLIENT_OPTIONS,
  group: true,
  topic: true,
  topics: true,
  ordering: true,
  from: true,
  tags: true,
  filter: true,
  concurrency: true,
  retry: true,
  leaseMs: true,
  handlerTimeoutMs: true,
  startTimeoutMs: true,
  clientId: true,
  onError: true,
  onNotice: true,
};
const RETRY_OPTIONS: OptionNames<RetryOptions> = {
  maxAttempts: true,
  delayMs: true,
  maxDelayMs: true,
  onExhausted: true,
};
const CONCURRENCY_MAX = 65_536;
const TOPICS_MAX = 64;
/** Leaves room for the part of a member's id that makes it unique. */
const CLIENT_ID_BYTES_MAX = LIMITS.memberIdBytes / 2;

export function toSettings(options: PushConsumerOptions): Settings {
  checkOptionNames('PushConsumer', options, OPTIONS);
  checkGroupName(options.group);
  const { group, ordering = 'key', concurrency = 64, leaseMs = 5000, handlerTimeoutMs } = options;
  for (const name of ['onError', 'onNotice'] as const) {
    if (options[name] !== undefined && typeof options[name] !== 'function') {
      throw invalid(name, 'a function', options[name]);
    }
  }
  return {
    group,
    subscriptions: toSubscriptions(options),
    ordering: checkChoice('ordering', ordering, ['key', 'queue']),
    from: toStartPoint(options.from),
    concurrency: checkInteger('concurrency', concurrency, 1, CONCURRENCY_MAX),
    retry: toRetryPolicy(options.retry),
    leaseMs: checkInteger('leaseMs', leaseMs, LIMITS.leaseMsMin, LIMITS.leaseMsMax),
    handlerTimeoutMs:
      handlerTimeoutMs === undefined
        ? undefined
        : checkInteger('handlerTimeoutMs', handlerTimeoutMs, 1, TIMER_MS_MAX),
    startTimeoutMs: checkInteger('startTimeoutMs', options.startTimeoutMs ?? 30_000, 1, TIMER_MS_MAX),
    clientId: toClientId(options.clientId),
  };
}

export function signalOf(call: string, options: WaitOptions): AbortSignal | undefined {
  checkOptionNames(call, options, { signal: true });
  return options.signal;
}

export function toFilter({ tags = '*', filter }: { tags?: unknown; filter?: unknown }): MessageFilter {
  if (typeof tags !== 'string') throw invalid('tags', "a string such as 'created || paid'", tags);
  if (filter !== undefined && typeof filter !== 'string')
    throw invalid('filter', 'a string such as "total > 100"', filter);
  return filterOf({ tags, filter });
}

function toSubscriptions(options: PushConsumerOptions): Subscription[] {
  const { topic, topics } = options;
  if (topics === undefined) {
    if (topic === undefined)
      throw new OrderMqError(
        'INVALID_ARGUMENT',
        'PushConsumer needs a topic name in topic, or several in topics',
      );
    checkTopicName(topic);
    return [{ topic, filter: toFilter(options) }];
  }
  const example = "{ orders: '*', payments: 'paid || refunded', refunds: { filter: 'total > 100' } }";
  const surplus = (['topic', 'tags', 'filter'] as const).find((name) => options[name] !== undefined);
  if (surplus) {
    const problem = `${surplus} cannot be given beside topics, where each topic has its own tags or filter`;
    throw new OrderMqError('INVALID_ARGUMENT', `${problem}: ${example}`);
  }
  if (!isRecord(topics)) throw invalid('topics', `an object such as ${example}`, topics);
  const names = Object.keys(topics).sort();
  checkInteger('The number of topics', names.length, 1, TOPICS_MAX);
  return names.map((name) => {
    checkTopicName(name);
    return { topic: name, filter: toFilterOfTopic(`topics[${quote(name)}]`, topics[name]) };
  });
}

function toFilterOfTopic(option: string, wanted: unknown): MessageFilter {
  const choice = typeof wanted === 'string' ? { tags: wanted } : wanted;
  if (!isRecord(choice)) throw invalid(option, "tags such as '*', or { filter }", wanted);
  checkOptionNames(option, choice, { tags: true, filter: true });
  try {
    return toFilter(choice);
  } catch (cause) {
    throw new OrderMqError('INVALID_ARGUMENT', `${option}: ${messageOf(cause)}`, { cause });
  }
}

/** An array or a `Map` would pass for one with other entries, or with none. */
function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !(Symbol.iterator in value);
}

export function toStartPoint(from: unknown = 'first'): StartPoint {
  if (from === 'first' || from === 'last') return from;
  if (from instanceof Date && !Number.isNaN(from.getTime())) return Math.max(0, from.getTime());
  throw invalid('from', "'first', 'last' or a valid Date", from);
}

export function toRetryPolicy(retry: RetryOptions = {}): RetryPolicy {
  checkOptionNames('retry', retry, RETRY_OPTIONS);
  const { maxAttempts = Infinity, onExhausted = DEFAULT_RETRY.onExhausted } = retry;
  const delayMs = checkInteger('retry.delayMs', retry.delayMs ?? DEFAULT_RETRY.delayMs, 0, TIMER_MS_MAX);
  const maxDelayMs = retry.maxDelayMs ?? Math.max(DEFAULT_RETRY.maxDelayMs, delayMs);
  return {
    maxAttempts: maxAttempts === Infinity ? undefined : checkInteger('retry.maxAttempts', maxAttempts, 1),
    delayMs,
    maxDelayMs: checkInteger('retry.maxDelayMs', maxDelayMs, 0, TIMER_MS_MAX),
    onExhausted: checkChoice('retry.onExhausted', onExhausted, ['park', 'dead-letter']),
  };
}

function toClientId(clientId: unknown = `${hostname()}@${process.pid}`): string {
  const isText = typeof clientId === 'string' && /^[^\p{Cc}\p{Cs}]+$/u.test(clientId);
  if (isText && Buffer.byteLength(clientId) <= CLIENT_ID_BYTES_MAX) return clientId;
  throw invalid('clientId', `printable text of 1 to ${CLIENT_ID_BYTES_MAX} bytes`, clientId);
}

function checkChoice<Choice extends string>(name: string, value: Choice, choices: Choice[]): Choice {
  if (choices.includes(value)) return value;
  throw invalid(name, choices.map((choice) => `'${choice}'`).join(' or '), value);
}

export function invalid(name: string, expected: string, value: unknown): OrderMqError {
  return new OrderMqError('INVALID_ARGUMENT', `${name} must be ${expected}, not ${quote(messageOf(value))}`);
}
