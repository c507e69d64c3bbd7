import { checkDelayLimit } from '../../model/delay-limit.ts';
import { OrderMqError, quote } from '../../model/errors.ts';
import { type Properties, Property } from '../../model/message.ts';

const LEVEL_SECONDS = [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

export const DELAY_PROPERTIES = [
  Property.delayLevel,
  Property.delaySeconds,
  Property.delayMs,
  Property.deliverAtMs,
] as const;

/** RocketMQ's levels 1 to 18. A higher one counts as 18. */
export function levelDelayMs(level: number): number {
  return 1000 * LEVEL_SECONDS[Math.min(level, LEVEL_SECONDS.length) - 1]!;
}

/** When a message with these properties is due. A fixed time may be past. They rank as they do in RocketMQ. */
export function dueAtMsOf(properties: Properties, nowMs: number): number | undefined {
  const [level = 0, seconds, ms, atMs = 0] = DELAY_PROPERTIES.map((name) =>
    wholeNumber(name, properties[name]),
  );
  const delayMs = level > 0 ? levelDelayMs(level) : seconds === undefined ? ms : 1000 * seconds;
  if ((delayMs ?? atMs) <= 0) return undefined;
  const dueAtMs = delayMs === undefined ? atMs : nowMs + delayMs;
  checkDelayLimit(dueAtMs - nowMs);
  return dueAtMs;
}

export function wholeNumber(name: string, text: string | undefined): number | undefined {
  if (!text) return undefined;
  if (/^-?\d{1,19}$/.test(text)) return Number(text);
  throw new OrderMqError(
    'INVALID_ARGUMENT',
    `The property ${name} must be a whole number, not ${quote(text)}`,
  );
}
