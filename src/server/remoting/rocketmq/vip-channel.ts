import { RequestCode } from '../../../protocol/remoting/codes.ts';
import { memberBehind, noteOffsetRead } from '../../service/side-channel.ts';
import type { Exchange, RemotingOperation, RemotingOperations } from '../exchange.ts';
import { Peer } from '../peer.ts';
import { lockRequestOf } from './membership.ts';
import { readerOf } from './offsets.ts';

type Asker = (exchange: Exchange) => { group: string; clientId?: string };

const inFields: Asker = (exchange) => ({ group: exchange.text('consumerGroup') });

/** The same operations with the same rights, but a member's requests count as made on its first connection. */
export function onVipChannel(operations: RemotingOperations): RemotingOperations {
  const asMember = (code: number, askerOf: Asker): RemotingOperation => ({
    rights: operations[code]!.rights,
    run(exchange) {
      const { group, clientId } = askerOf(exchange);
      const link = memberBehind(exchange, group, clientId)?.link;
      if (link instanceof Peer) exchange.client = link;
      return operations[code]!.run(exchange);
    },
  });
  const readOffset = asMember(RequestCode.readOffset, inFields);
  return {
    ...operations,
    [RequestCode.lock]: asMember(RequestCode.lock, lockRequestOf),
    [RequestCode.unlock]: asMember(RequestCode.unlock, lockRequestOf),
    [RequestCode.commitOffset]: asMember(RequestCode.commitOffset, inFields),
    [RequestCode.readOffset]: {
      rights: readOffset.rights,
      async run(exchange) {
        const reply = await readOffset.run(exchange);
        if (exchange.client === exchange.peer) noteOffsetRead(exchange, readerOf(exchange));
        return reply;
      },
    },
  };
}
