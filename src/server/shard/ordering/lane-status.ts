// Why a lane is where it is.
import type { Failure } from '../../../core/groups/failure.ts';
import type { Subscription } from '../../../core/groups/subscription.ts';
import type { Loan } from '../../../core/lanes/lane.ts';
import { markOf } from '../../../core/topics/gates.ts';
import type { LaneId } from '../../../model/consuming.ts';
import type { LaneState } from '../../../model/descriptions.ts';
import { quote } from '../../../model/errors.ts';
import type { IndexEntry } from '../../../model/log.ts';
import type { StuckQueue } from './stuck-queues.ts';

export interface LaneStatus {
  readonly state: LaneState;
  readonly reason: string;
  readonly holder?: string | undefined;
  readonly failure?: Failure | undefined;
  /** Under `ordering: 'queue'`: another message, or a gate, comes first. */
  readonly isBehindAnother?: true;
}

const GATED = 'The topic was resized, and the group must first finish what other queues got before that.';
const NO_MEMBERS = 'The group has no running consumer.';

/** Whoever asks about a stock producer's `KEYS` must not conclude that all is well with them. */
export function statusOfIdle({ topic }: Subscription, id: LaneId): LaneStatus {
  const mayBeKeyless = typeof id === 'string' && topic?.hasKeyless;
  const keyless =
    ' The topic also has messages without a key, which `key list` shows by queue. KEYS is a key only with keyProperty.';
  return { state: 'idle', reason: `It has no unfinished message.${mayBeKeyless ? keyless : ''}` };
}

/** The lanes and locks of a write-only topic look as if delivery were about to go on. */
export function underPermission({ topic, ordering }: Subscription, status: LaneStatus): LaneStatus {
  const awaitsDelivery = status.state === 'waiting' || (status.state === 'running' && ordering === 'queue');
  if (!awaitsDelivery || topic?.isReadable) return status;
  const reason = 'The topic is write-only, so nothing more is delivered until it is readable again.';
  return { ...status, state: 'blocked', reason };
}

export function statusOfLane(subscription: Subscription, id: LaneId, head: IndexEntry): LaneStatus {
  const { lanes, members } = subscription;
  const lane = lanes.table.get(id);
  const { grant, failure } = lane ?? {};
  if (grant) {
    const holder = grant.member.id;
    const silence = grant.member.link?.isOpen
      ? ''
      : ' That member has lost its connection, and keeps the lane until its lease runs out.';
    return {
      state: 'running',
      holder,
      failure,
      reason: `${quote(holder)} holds it, and its handler has not returned yet.${overrunNote(grant.overrun)}${loanNote(grant.loan) ?? silence}`,
    };
  }
  if (members.size > 0 && !subscription.filters.isAccepted(head))
    return unaccepted(subscription, head, failure);
  if (failure) return statusOfFailure(failure, members.size > 0);
  if (typeof id === 'number' && head.position >= (lanes.closedGates()[id]?.position ?? Infinity)) {
    return { state: 'blocked', reason: GATED };
  }
  if (!lane && lanes.scanner.isAtLimit) {
    return {
      state: 'blocked',
      reason: 'The group is at its limit of unfinished lanes (maxLanes), and others must finish first.',
    };
  }
  return {
    state: 'waiting',
    reason: members.size > 0 ? 'It is ready, and waits for a member to have room.' : NO_MEMBERS,
  };
}

/** Of `head`, in a queue whose first unfinished message is `queueHead`. */
export function statusInQueue(
  subscription: Subscription,
  head: IndexEntry,
  queueHead: IndexEntry,
): LaneStatus {
  const { queueId } = head;
  const holder = subscription.locks.on(queueId)?.holder;
  const failure = subscription.queueFailures.on(queueId);
  const gate = subscription.closedGates()[queueId];
  if (head.position !== queueHead.position) {
    const other = queueHead.key === undefined ? 'a message without a key' : `the key ${quote(queueHead.key)}`;
    const reason = `The group orders by queue, and in queue ${queueId} it is behind ${other}`;
    const trouble = failure?.state === 'postponed' ? 'a consumer has asked to get later' : 'has failed';
    return {
      state: failure ? 'blocked' : 'waiting',
      holder,
      isBehindAnother: true,
      reason: `${reason}${failure ? `, which ${trouble}` : ''}.`,
    };
  }
  const member = subscription.members.get(holder ?? '');
  if (member && !member.filter.matches(head)) return { ...unaccepted(subscription, head, failure), holder };
  const overrun = member?.overruns.get(queueId);
  if (overrun) {
    const reason = `${quote(holder!)} has locked queue ${queueId}.${overrunNote(overrun)}`;
    return { state: 'running', holder, failure, reason };
  }
  if (failure) return { ...statusOfFailure(failure, holder !== undefined), holder };
  if (gate && head.offset >= markOf(gate, queueId))
    return { state: 'blocked', holder, isBehindAnother: true, reason: GATED };
  if (holder === undefined) return { state: 'waiting', reason: `No consumer has locked queue ${queueId}.` };
  return {
    state: 'running',
    holder,
    reason: `${quote(holder)} has locked queue ${queueId}, and has not committed it yet.`,
  };
}

/** Of `head`, in a queue whose holder is stuck on the message `id`. */
export function statusInStuckQueue(head: IndexEntry, stuck: StuckQueue, id: string): LaneStatus {
  const { holder, forMs, mayBeLonger } = stuck;
  const { queueId, offset, position, key } = stuck.head;
  const message = `the message ${quote(id)} (offset ${offset}, ${key === undefined ? 'no key' : `key ${quote(key)}`})`;
  const seconds = `${Math.floor(forMs / 1000).toLocaleString('en-US')} s`;
  const time = mayBeLonger ? `at least ${seconds}, since this broker began to lead` : seconds;
  const stands = `${quote(holder)} holds queue ${queueId}, and has not got past ${message} for ${time}.`;
  if (head.position !== position) {
    const reason = `The group orders by queue, and it is behind a stuck message: ${stands}`;
    return { state: 'blocked', holder, isBehindAnother: true, reason };
  }
  return {
    state: 'stuck',
    holder,
    reason: `${stands} A stock consumer reports no failure: look in its log.`,
  };
}

function unaccepted({ terms }: Subscription, { tag }: IndexEntry, failure: Failure | undefined): LaneStatus {
  if (failure?.state === 'parked') return statusOfFailure(failure, true);
  const what = tag === undefined ? 'without a tag' : `with the tag ${quote(tag)}`;
  const cause =
    terms.filter === undefined
      ? `The group's newest tags are ${quote(terms.tags)}, and no running member accepts a message ${what}`
      : `The group's newest filter is ${quote(terms.filter)}, and no running member accepts this message`;
  return {
    state: 'blocked',
    failure,
    reason: `${cause}. Start a consumer with the ${terms.filter === undefined ? 'tags' : 'filter'} that the group should have.`,
  };
}

/** For a loan that the member's lease does not decide. */
function loanNote(loan: Loan | undefined): string | undefined {
  if (loan?.term === 'invisible') return ' Without an ack, it comes again when its invisible time runs out.';
  if (loan?.term === 'doubted') return ' The reply that had it was probably lost, and it will be sent again.';
  return loan && ' It is taken back when that consumer stops, or after an hour.';
}

function overrunNote(overrun: string | undefined): string {
  return overrun ? ` ${overrun} and ignores its signal: if it never returns, restart that consumer.` : '';
}

function statusOfFailure(failure: Failure, hasConsumer: boolean): LaneStatus {
  const times = failure.attempts === 1 ? 'once' : `${failure.attempts} times`;
  const failed = `Its first message ${failure.attempts === 0 ? 'cannot be delivered' : `has failed ${times}`}`;
  switch (failure.state) {
    case 'parked':
      return {
        state: 'parked',
        failure,
        reason: `${failed}, and is parked until someone retries or skips it.`,
      };
    case 'postponed':
      return {
        state: 'waiting',
        failure,
        reason: `A consumer has asked to get its first message later.${hasConsumer ? '' : ` ${NO_MEMBERS}`}`,
      };
    case 'condemned':
      return { state: 'failing', failure, reason: `${failed}, and is being moved to the dead letters.` };
    case 'failing':
      return {
        state: 'failing',
        failure,
        reason: `${failed}, and will be tried again.${hasConsumer ? '' : ` ${NO_MEMBERS}`}`,
      };
  }
}
