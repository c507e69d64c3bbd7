import * as z from 'zod';
import type { LaneFetch } from '../../model/delivery.ts';
import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';
import {
  CALL_CODES,
  type CallName,
  type CallRequest,
  type CallResponse,
} from '../../protocol/remoting/calls.ts';
import { checkJsonBounds } from '../../protocol/remoting/json-bounds.ts';
import type { Exchange, Handler, Handlers } from '../remoting/exchange.ts';

const natural = z.int().min(0);
const positive = z.int().min(1);
const id = z.string().min(1).max(LIMITS.memberIdBytes);
const queues = positive.max(LIMITS.queuesPerTopic);
const startPoint = z.union([z.enum(['first', 'last']), z.number()]);
const lane = z.union([z.string().max(LIMITS.keyBytes), natural]);
const limit = positive.max(1000);
const errorText = z.string().max(LIMITS.errorChars);
const keyProperty = z.string().min(1).max(255);
const autoSplit = z.strictObject({ maxQueues: queues, lag: positive, forMs: natural });

const topic = z.object({ topic: z.string() });
const group = z.object({ group: z.string() });
const subscription = topic.extend(group.shape);
const member = subscription.extend({ member: id, seenPosition: natural.optional() });
const queueReport = z.object({ queueId: natural, epoch: natural, offset: natural });
const reset = subscription.strict().extend({ to: startPoint, skipUnfinished: z.boolean().optional() });
const deadLetterStep = group.extend({ before: natural.optional() }).strict();

/** An operator's changes are strict: a field that is ignored could make one do more than was asked. */
const SCHEMAS: { [Name in CallName]: z.ZodType<CallRequest<Name>> } = {
  openProducer: z.object({ producerId: id, epoch: natural }),
  closeProducer: z.object({ producerId: id }),
  joinGroup: member.extend({
    ordering: z.enum(['key', 'queue']),
    tags: z.string(),
    startedAtMs: z.union([z.literal('now'), z.number().min(0)]).optional(),
    from: startPoint,
    leaseMs: z.int().min(LIMITS.leaseMsMin).max(LIMITS.leaseMsMax),
    retry: z.object({
      maxAttempts: positive.optional(),
      delayMs: natural,
      maxDelayMs: natural,
      onExhausted: z.enum(['park', 'dead-letter']),
    }),
  }),
  leaveGroup: member,
  settleLanes: member.extend({
    acks: z.array(
      z.object({
        lane,
        epoch: natural,
        next: natural,
        remaining: natural,
        keep: z.boolean().optional(),
        error: errorText.optional(),
      }),
    ),
  }),
  lockQueues: member.extend({
    queueIds: z.array(natural).max(LIMITS.queuesPerTopic),
    isClosing: z.boolean().optional(),
    overruns: z
      .array(z.tuple([natural, errorText]))
      .max(LIMITS.queuesPerTopic)
      .optional(),
  }),
  commitQueues: member.extend({
    commits: z.array(queueReport.extend({ release: z.boolean().optional() })).max(LIMITS.queuesPerTopic),
  }),
  failQueue: member.extend({ ...queueReport.shape, attempt: positive, error: errorText }),
  createTopic: topic.strict().extend({
    queues: queues.optional(),
    global: z.boolean().optional(),
    keyProperty: keyProperty.optional(),
    modulo: z.boolean().optional(),
    autoSplit: autoSplit.optional(),
  }),
  configureTopic: topic.strict().extend({
    keyProperty: keyProperty.nullish(),
    modulo: z.boolean().optional(),
    autoSplit: autoSplit.nullish(),
  }),
  resizeTopic: topic.strict().extend({ queues, force: z.boolean().optional() }),
  deleteTopic: topic.strict(),
  listTopics: z.object({}),
  describeTopic: topic,
  listGroups: z.object({}),
  describeGroup: group,
  resetGroup: reset,
  previewReset: reset,
  deleteGroup: group.strict(),
  explainKey: subscription.extend({ lane }),
  listKeys: subscription.extend({ limit }),
  retryKey: subscription.strict().extend({ lane }),
  skipKey: subscription.strict().extend({ lane, position: natural }),
  listDeadLetters: group.extend({ limit }),
  redriveDeadLetters: deadLetterStep,
  purgeDeadLetters: deadLetterStep,
  describeCluster: z.object({}),
};

export const LANE_FETCH_SCHEMA: z.ZodType<LaneFetch> = member.extend({
  fetchId: natural,
  receivedEpoch: natural,
  maxMessages: positive.max(LIMITS.readMessages),
  maxBytes: positive.transform((maxBytes) => Math.min(maxBytes, LIMITS.readBytes)),
  maxRun: positive,
  waitMs: z
    .number()
    .min(0)
    .transform((waitMs) => Math.min(waitMs, LIMITS.waitMs)),
});

export function checked<T>(schema: z.ZodType<T>, value: unknown): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const { path, message } = parsed.error.issues[0]!;
  throw new OrderMqError('INVALID_ARGUMENT', `Bad request. ${path.join('.') || 'The body'}: ${message}`);
}

export function jsonBodyOf({ request }: Exchange): unknown {
  checkJsonBounds(request.body);
  try {
    return JSON.parse(request.body.toString());
  } catch (cause) {
    throw new OrderMqError('PROTOCOL_ERROR', 'The request’s body is not JSON', { cause });
  }
}

type Outcome<Name extends CallName> =
  CallResponse<Name> extends Record<string, never> ? void : CallResponse<Name>;

export type CallHandlers = {
  [Name in CallName]?: (
    request: CallRequest<Name>,
    exchange: Exchange,
  ) => Outcome<Name> | Promise<Outcome<Name>>;
};

/** Gives each of our calls its code, its check and its JSON. */
export function calls(handlers: CallHandlers): Handlers {
  const toHandler = <Name extends CallName>(name: Name): Handler => {
    return async (exchange) => {
      const response = await handlers[name]!(checked(SCHEMAS[name], jsonBodyOf(exchange)), exchange);
      return { body: Buffer.from(JSON.stringify(response ?? {})) };
    };
  };
  return Object.fromEntries(
    (Object.keys(handlers) as CallName[]).map((name) => [CALL_CODES[name], toHandler(name)]),
  );
}
