export { OrderMqError, type ErrorCode } from './protocol/errors.ts';
