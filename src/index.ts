export type { Handler, HandlerContext } from './client/consumer/dispatcher.ts';
export type { PushConsumerOptions, RetryOptions } from './client/consumer/options.ts';
export {
  PullConsumer,
  type PullConsumerOptions,
  type PullOptions,
  type PullResult,
} from './client/consumer/pull-consumer.ts';
export { PushConsumer } from './client/consumer/push-consumer.ts';
export type { Notice } from './client/consumer/reporter.ts';
export type { ReceivedMessage } from './client/message.ts';
export type { ClientOptions, WaitOptions } from './client/options.ts';
export { Producer } from './client/producer/producer.ts';
export type * from './client/producer/types.ts';
export type { Ordering } from './model/consuming.ts';
export type * from './model/descriptions.ts';
export { OrderMqError, type ErrorCode } from './model/errors.ts';
export { isStockName } from './model/names.ts';
export { Admin } from './client/admin/admin.ts';
export type * from './client/admin/options.ts';
export type { StoredMessage } from './client/admin/find-messages.ts';
export { checkMessage } from './client/producer/content.ts';
export { idempotent, type IdempotenceMark, type IdempotenceStore } from './client/idempotence/idempotent.ts';
export * from './client/idempotence/memory-store.ts';
export * from './client/idempotence/postgres-store.ts';
export { type IdempotenceEntry, idempotenceRule } from './client/idempotence/rule.ts';
