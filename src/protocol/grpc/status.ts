import { type ErrorCode, OrderMqError } from '../../model/errors.ts';
import { v2 } from './generated/rocketmq.js';

const { Code } = v2;

export const OK: v2.IStatus = { code: Code.OK, message: 'OK' };

/** A refusal for which the protocol has a code of its own, such as `INVALID_RECEIPT_HANDLE`. */
export class Refusal extends OrderMqError {
  readonly status: v2.Code;

  constructor(status: v2.Code, message: string, code: ErrorCode = 'INVALID_ARGUMENT') {
    super(code, message);
    this.status = status;
  }
}

/** The request may have taken effect. Any status would say that it has not, so the call fails without one. */
const UNKNOWN = undefined;

const STATUS_CODES: Readonly<Record<ErrorCode, v2.Code | typeof UNKNOWN>> = {
  ABORTED: Code.HA_NOT_AVAILABLE,
  ACCESS_DENIED: Code.FORBIDDEN,
  ADDRESS_IN_USE: Code.INTERNAL_SERVER_ERROR,
  BROKER_ERROR: UNKNOWN,
  BUFFER_FULL: Code.TOO_MANY_REQUESTS,
  CLOSED: Code.HA_NOT_AVAILABLE,
  CONFLICT: Code.BAD_REQUEST,
  DATA_DAMAGED: Code.INTERNAL_SERVER_ERROR,
  DATA_FORMAT: Code.INTERNAL_SERVER_ERROR,
  DATA_LOCKED: Code.INTERNAL_SERVER_ERROR,
  DEDUP_FULL: Code.TOO_MANY_REQUESTS,
  DISK_FULL: Code.INTERNAL_SERVER_ERROR,
  DUPLICATE_CLIENT_ID: Code.BAD_REQUEST,
  EARLIER_SEND_FAILED: Code.INTERNAL_SERVER_ERROR,
  GROUP_NOT_FOUND: Code.CONSUMER_GROUP_NOT_FOUND,
  GROUP_RESET: Code.BAD_REQUEST,
  HANDLER_TIMEOUT: Code.INTERNAL_SERVER_ERROR,
  INVALID_ARGUMENT: Code.BAD_REQUEST,
  KEY_HELD: Code.BAD_REQUEST,
  LEASE_LOST: Code.INVALID_RECEIPT_HANDLE,
  LIMIT_EXCEEDED: Code.BAD_REQUEST,
  // The code of that name means an empty poll, and clients take it for success.
  MESSAGE_NOT_FOUND: Code.NOT_FOUND,
  MESSAGE_TOO_LARGE: Code.MESSAGE_BODY_TOO_LARGE,
  ORDERING_CONFLICT: Code.BAD_REQUEST,
  OUTCOME_UNKNOWN: UNKNOWN,
  OUT_OF_SEQUENCE: Code.INTERNAL_SERVER_ERROR,
  PROTOCOL_ERROR: Code.BAD_REQUEST,
  STALE_ROUTE: Code.HA_NOT_AVAILABLE,
  STORAGE_FAILED: UNKNOWN,
  SUBSCRIPTION_CONFLICT: Code.BAD_REQUEST,
  TIMEOUT: UNKNOWN,
  TOPIC_NOT_FOUND: Code.TOPIC_NOT_FOUND,
  UNAVAILABLE: Code.HA_NOT_AVAILABLE,
  UNSUPPORTED: Code.NOT_IMPLEMENTED,
};

/** Throws the error again if it leaves the outcome unknown, as any that is not ours does. */
export function statusOf(error: unknown): v2.IStatus {
  if (!(error instanceof OrderMqError)) throw error;
  const code = codeOf(error);
  if (code === UNKNOWN) throw error;
  return { code, message: error.message };
}

/** That of a reply with several entries. Push consumers look at no other. */
export function sharedStatus(statuses: readonly v2.IStatus[]): v2.IStatus {
  const [first = OK] = statuses;
  if (statuses.every(({ code }) => code === first.code)) return first;
  return { code: Code.MULTIPLE_RESULTS, message: 'The entries have different outcomes' };
}

function codeOf(error: OrderMqError): v2.Code | typeof UNKNOWN {
  if (error instanceof Refusal) return error.status;
  return error.code === 'LIMIT_EXCEEDED' && error.retryable
    ? Code.TOO_MANY_REQUESTS
    : STATUS_CODES[error.code];
}
