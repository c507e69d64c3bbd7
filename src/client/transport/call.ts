import { OrderMqError } from '../../model/errors.ts';
import { CALL_CODES, ExtraField } from '../../protocol/remoting/calls.ts';
import { RequestCode } from '../../protocol/remoting/codes.ts';
import type { OperationName, RequestOf, ResponseOf } from '../../server/service/operations.ts';
import type { Connection, RequestOptions } from './connection.ts';

/** Makes one of ordermq's own calls. Only for a `Shard` that `isOrderMq`. */
export async function call<Name extends OperationName>(
  connection: Connection,
  name: Name,
  request: RequestOf<Name>,
  options: RequestOptions,
): Promise<ResponseOf<Name>> {
  const body = Buffer.from(JSON.stringify(request));
  const code = (CALL_CODES as Partial<Record<OperationName, number>>)[name];
  const address = code ? { code } : { code: RequestCode.operation, fields: { [ExtraField.operation]: name } };
  const response = await connection.request({ ...address, body }, options);
  try {
    return JSON.parse(response.body.toString()) as ResponseOf<Name>;
  } catch (cause) {
    throw new OrderMqError('PROTOCOL_ERROR', `${connection.address} answered ${name} with bad JSON`, {
      cause,
    });
  }
}
