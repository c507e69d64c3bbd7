import { OrderMqError } from '../../model/errors.ts';
import {
  CALL_CODES,
  type CallName,
  type CallRequest,
  type CallResponse,
} from '../../protocol/remoting/calls.ts';
import type { Connection, RequestOptions } from './connection.ts';

/** Makes one of ordermq's own calls. Only for a `Shard` that `isOrderMq`. */
export async function call<Name extends CallName>(
  connection: Connection,
  name: Name,
  request: CallRequest<Name>,
  options: RequestOptions,
): Promise<CallResponse<Name>> {
  const body = Buffer.from(JSON.stringify(request));
  const response = await connection.request({ code: CALL_CODES[name], body }, options);
  try {
    return JSON.parse(response.body.toString()) as CallResponse<Name>;
  } catch (cause) {
    throw new OrderMqError('PROTOCOL_ERROR', `${connection.address} answered ${name} with bad JSON`, {
      cause,
    });
  }
}
