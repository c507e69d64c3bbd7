import type { AdminOperation } from '../client/admin/admin-operation.ts';
import type { Shard } from '../client/transport/route.ts';
import { hasCode, OrderMqError } from '../model/errors.ts';
import { checkFormat } from '../model/format.ts';
import { ExtraField } from '../protocol/remoting/calls.ts';
import { RequestCode } from '../protocol/remoting/codes.ts';
import type { RequestOf, ResponseOf } from '../server/service/operations.ts';

export type Listing = ResponseOf<'listLogFiles'>;
export type LogFile = Listing['files'][number];

/** The files of one shard's log. */
export interface LogSource {
  list(): Promise<Listing>;
  /** Nothing if the listing is out of date. */
  read(range: RequestOf<'readLogFile'>): Promise<Buffer | undefined>;
}

/** At whichever broker leads the shard. Each request has the operation's whole timeout. */
export function logSourceAt(operation: AdminOperation, shard: Shard): LogSource {
  let leader = shard;
  const findLeader = async (): Promise<Shard> =>
    (await operation.renewed().shards()).find(({ name }) => name === shard.name) ?? leader;
  return {
    async list() {
      leader = await findLeader();
      const listing = await operation.renewed().call(leader, 'listLogFiles', {});
      checkFormat(`The log of the shard ${shard.name}`, listing.format);
      return listing;
    },

    async read(range) {
      try {
        return await readAt(operation.renewed(), leader, range);
      } catch (error) {
        // A leader that froze or was cut off never answers, and so uses up the time for trying its successor.
        if (hasCode(error, 'TIMEOUT') && (await findLeader()).address !== leader.address) return undefined;
        throw error;
      }
    },
  };
}

async function readAt(
  operation: AdminOperation,
  leader: Shard,
  range: RequestOf<'readLogFile'>,
): Promise<Buffer | undefined> {
  const { fields, body } = await operation.request(leader, {
    code: RequestCode.operation,
    fields: { [ExtraField.operation]: 'readLogFile' },
    body: Buffer.from(JSON.stringify(range)),
  });
  const bytes = body.subarray(Number(fields[ExtraField.jsonBytes]));
  if (bytes.length === 0) return undefined;
  if (bytes.length === range.lengthBytes) return bytes;
  throw new OrderMqError('PROTOCOL_ERROR', `The broker sent ${bytes.length} bytes for ${range.lengthBytes}`);
}
