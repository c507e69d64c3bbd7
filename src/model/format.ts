import { OrderMqError } from './errors.ts';

/** Of all that is stored: a data folder, and a shard's log in NATS. A build reads its own and all before. */
export const FORMAT_VERSION = 2;

/** `owner` is what has the format, as the subject of a sentence. */
export function checkFormat(owner: string, format: number): void {
  if (format <= FORMAT_VERSION) return;
  const problem = `has format ${format}, and this ordermq reads up to ${FORMAT_VERSION}: upgrade ordermq`;
  throw new OrderMqError('DATA_FORMAT', `${owner} ${problem}`);
}
