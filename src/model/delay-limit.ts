import { OrderMqError } from './errors.ts';

export const DELAY_DAYS_MAX = 366;

export function checkDelayLimit(delayMs: number): void {
  if (delayMs <= DELAY_DAYS_MAX * 86_400_000) return;
  throw new OrderMqError(
    'INVALID_ARGUMENT',
    `A message cannot be delayed by more than ${DELAY_DAYS_MAX} days`,
  );
}
