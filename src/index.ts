export type { ReceivedMessage } from './client/message.ts';
export type { ClientOptions, WaitOptions } from './client/options.ts';
export { Producer } from './client/producer/producer.ts';
export type * from './client/producer/types.ts';
export type { Ordering } from './protocol/consuming.ts';
export type * from './protocol/descriptions.ts';
export { OrderMqError, type ErrorCode } from './protocol/errors.ts';
export { isStockName } from './protocol/names.ts';
