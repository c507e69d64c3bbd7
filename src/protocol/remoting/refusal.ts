// An error on the wire. Stock clients read the response code and the remark; ours also read the fields.
import { type ErrorCode, isErrorCode, OrderMqError } from '../../model/errors.ts';
import { KIB } from '../../model/limits.ts';
import type { RefusalDetail } from '../../model/refusal-detail.ts';
import { ResponseCode } from './codes.ts';
import type { Frame } from './frame.ts';

type Refusal = Pick<Frame, 'code' | 'remark' | 'fields'>;

/** Where several errors share a response code, a real RocketMQ's response is read as the first. */
const RESPONSE_CODES: readonly (readonly [ErrorCode, number])[] = [
  ['UNSUPPORTED', ResponseCode.unsupported],
  ['MESSAGE_TOO_LARGE', ResponseCode.messageIllegal],
  ['UNAVAILABLE', ResponseCode.unavailable],
  ['UNAVAILABLE', ResponseCode.busy],
  ['UNAVAILABLE', ResponseCode.flowControl],
  ['UNAVAILABLE', ResponseCode.goAway],
  ['DISK_FULL', ResponseCode.unavailable],
  ['STORAGE_FAILED', ResponseCode.unavailable],
  ['ACCESS_DENIED', ResponseCode.noPermission],
  ['TOPIC_NOT_FOUND', ResponseCode.topicUnknown],
  ['GROUP_NOT_FOUND', ResponseCode.groupUnknown],
  ['INVALID_ARGUMENT', ResponseCode.badParameter],
];

/** A detail may repeat what a request named, at any length. */
const DETAIL_CHARS_MAX = 8 * KIB;

export function toRefusal(error: OrderMqError): Refusal {
  const detail = error.detail && JSON.stringify(error.detail);
  return {
    code: RESPONSE_CODES.find(([errorCode]) => errorCode === error.code)?.[1] ?? ResponseCode.systemError,
    remark: error.message,
    fields: {
      errorCode: error.code,
      retryable: String(error.retryable),
      ...(detail && detail.length <= DETAIL_CHARS_MAX && { detail }),
    },
  };
}

export function fromRefusal({ code, remark = 'no reason given', fields }: Refusal): OrderMqError {
  if (fields.errorCode !== undefined && isErrorCode(fields.errorCode)) {
    return new OrderMqError(fields.errorCode, remark, {
      retryable: fields.retryable === 'true',
      detail: parseDetail(fields.detail),
    });
  }
  const errorCode = RESPONSE_CODES.find(([, responseCode]) => responseCode === code)?.[0] ?? 'BROKER_ERROR';
  return new OrderMqError(errorCode, `The server answered with code ${code}: ${remark}`);
}

/** The refusal stands without it. */
function parseDetail(text = 'null'): RefusalDetail | undefined {
  try {
    const detail = JSON.parse(text) as RefusalDetail | null;
    return typeof detail?.code === 'string' ? detail : undefined;
  } catch {
    return undefined;
  }
}
