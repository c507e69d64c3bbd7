// The parts that operations' schemas share.
import * as z from 'zod';
import { OrderMqError } from '../../model/errors.ts';
import { LIMITS } from '../../model/limits.ts';

export const natural = z.int().min(0);
export const positive = z.int().min(1);
export const clientName = z.string().min(1).max(LIMITS.memberIdBytes);
export const errorText = z.string().max(LIMITS.errorChars);
export const errorIncludes = errorText.min(1).optional();
/** See `Tasks`. */
export const taskId = z.string().min(1).max(64);
export const listLimit = positive.max(1000);
export const startPoint = z.union([z.enum(['first', 'last']), z.number()]);
/** See `LaneId`. */
export const laneId = z.union([z.string().max(LIMITS.keyBytes), z.int()]);

export const retryPolicy = z.object({
  maxAttempts: positive.optional(),
  delayMs: natural,
  maxDelayMs: natural,
  onExhausted: z.enum(['park', 'dead-letter']),
});

/** See `Setback`. */
export const setback = z.object({
  error: errorText.optional(),
  isPermanent: z.boolean().optional(),
  retryAfterMs: natural.max(LIMITS.retryAfterMs).optional(),
});

export const topicRef = z.object({ topic: z.string() });
export const groupRef = z.object({ group: z.string() });
export const subscriptionRef = topicRef.extend(groupRef.shape);
export const memberRef = subscriptionRef.extend({ member: clientName, seenPosition: natural.optional() });

export function checked<T>(schema: z.ZodType<T>, value: unknown): T {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const { path, message } = parsed.error.issues[0]!;
  throw new OrderMqError('INVALID_ARGUMENT', `Bad request. ${path.join('.') || 'The body'}: ${message}`);
}
