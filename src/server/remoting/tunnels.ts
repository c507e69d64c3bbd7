// The requests that nodes make of each other. No account may make them, so they are not among the guarded ones.
import { OrderMqError, quote } from '../../model/errors.ts';
import { ExtraField } from '../../protocol/remoting/calls.ts';
import { RequestCode } from '../../protocol/remoting/codes.ts';
import { toRefusal } from '../../protocol/remoting/refusal.ts';
import {
  CLAIM,
  diallerProof,
  type Greeting,
  isProof,
  leaderProof,
  newNonce,
  NONCE_CHARS,
} from '../forwarding/proof.ts';
import { anyAccount } from '../service/rights.ts';
import { checked } from '../service/schemas.ts';
import type { Exchange, RemotingOperation, RemotingOperations } from './exchange.ts';
import type { Peer } from './peer.ts';
import { TunnelEnd } from './tunnel-end.ts';

const greetings = new WeakMap<Peer, Greeting>();
/** Whoever tries again and again gets one line in the log for each connection. */
const reported = new WeakSet<Peer>();

export const TUNNEL_OPERATIONS: RemotingOperations = {
  [RequestCode.greetNode]: {
    rights({ node, peer }) {
      // A tunnel may carry a client's own frames, and those must not start it anew.
      if (!node.otherNodes || peer.tunnel) throw notANode();
    },
    run(exchange) {
      const { node, peer } = exchange;
      const diallerNonce = exchange.text('nonce');
      if (diallerNonce.length !== NONCE_CHARS)
        throw new OrderMqError('INVALID_ARGUMENT', `The field nonce must have ${NONCE_CHARS} characters`);
      const greeting = { diallerNonce, leaderNonce: newNonce(), sessionBinding: peer.sessionBinding };
      greetings.set(peer, greeting);
      return {
        fields: { nonce: greeting.leaderNonce, proof: leaderProof(node.otherNodes!.secret(), greeting) },
      };
    },
  },

  [RequestCode.openTunnel]: {
    rights: checkIsNode,
    run({ node, peer, request }) {
      const claim = checked(CLAIM, JSON.parse(request.body.toString()));
      if (claim.shard !== node.settings.shard)
        throw new OrderMqError('UNAVAILABLE', `This broker does not lead the shard ${quote(claim.shard)}`);
      peer.becomeTunnel(new TunnelEnd(claim, node.servingShard()));
      return {};
    },
  },

  [RequestCode.cancelRequest]: {
    rights({ peer }) {
      if (!peer.tunnel) throw notANode();
    },
    run(exchange) {
      exchange.peer.longPolls.cancel(exchange.integer('opaque'));
      return {};
    },
  },
};

/** In place of any request in a tunnel that is spent. */
export const NOT_STARTED: RemotingOperation = {
  rights: anyAccount,
  run() {
    const refusal = toRefusal(new OrderMqError('UNAVAILABLE', 'The broker takes no more from this tunnel'));
    return { ...refusal, fields: { ...refusal.fields, [ExtraField.notStarted]: true } };
  },
};

function checkIsNode({ node, peer, request }: Exchange): void {
  const greeting = greetings.get(peer);
  greetings.delete(peer);
  const expected = greeting && diallerProof(node.otherNodes!.secret(), greeting, request.body);
  if (expected && isProof(request.fields.proof, expected)) return;
  if (!reported.has(peer))
    node.logger.warn({ client: peer.address }, 'Denied a tunnel, whose proof is wrong');
  reported.add(peer);
  throw notANode();
}

function notANode(): OrderMqError {
  return new OrderMqError('ACCESS_DENIED', 'Only a node of the same cluster may make this request');
}
