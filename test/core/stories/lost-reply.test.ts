// Ann is a push consumer. She keeps her heartbeat, and never says which messages she has.
import { expect, test } from 'vitest';
import { RECEIVER_LIMITS } from '../../../src/model/receiving.ts';
import { Broker, LEASE_MS, Receiver } from './cast.ts';

const { doubtedMs, unansweredMs, idleMs } = RECEIVER_LIMITS;

function annIsSent(...names: string[]) {
  const broker = new Broker();
  const [ann, bob] = [new Receiver(broker, 'ann'), new Receiver(broker, 'bob')];
  broker.stores(...names);
  expect(ann.receives({ attemptId: 'x' })).toEqual([names[0]]);
  return { broker, ann, bob, waits: (ms: number) => broker.waits(ms, { hearing: [ann, bob] }) };
}

test('she repeats her attempt id after a restart, and gets the same message under the same receipt', () => {
  const { broker, ann } = annIsSent('a1', 'b1');
  const first = ann.receipts.get('a1');

  broker.restarts();

  expect(ann.receives({ attemptId: 'x' })).toEqual(['a1']);
  expect(ann.receipts.get('a1')).toEqual(first);
});

test('a reply that was never sent goes back without blame', () => {
  const { ann, bob } = annIsSent('a1');

  ann.says({ type: 'unsent' }, 'a1');

  expect(bob.receives()).toEqual(['a1']);
  expect(bob.attemptAt('a1')).toBe(1);
});

test('it does not go back if the answer to her repeat has overtaken the news', () => {
  const { ann, bob } = annIsSent('a1');

  expect(ann.receives({ attemptId: 'x' })).toEqual(['a1']);
  ann.says({ type: 'unsent' }, 'a1');

  expect(bob.receives()).toEqual([]);
});

test('she reconnects with a new attempt id: the reply is doubted, and comes again without blame', () => {
  const { broker, ann, bob, waits } = annIsSent('a1', 'a2');

  broker.restarts();
  ann.receives({ isReconnected: true });
  waits(doubtedMs - 1);
  expect(bob.receives()).toEqual([]);
  waits(1);

  expect(bob.receives()).toEqual(['a1']);
  expect(bob.attemptAt('a1')).toBe(1);
});

test('a reply that is known to have arrived is never doubted, however slow its handler', () => {
  const { broker, ann, bob, waits } = annIsSent('a1');

  ann.receives();
  broker.restarts();
  ann.receives({ isReconnected: true });
  waits(unansweredMs - 1);

  expect(bob.receives()).toEqual([]);
});

test('nor is it while she is too busy to ask for more', () => {
  const { bob, waits } = annIsSent('a1');

  waits(unansweredMs - 1);

  expect(bob.receives()).toEqual([]);
});

test('an outcome for one message of a doubted reply shows that she has the others', () => {
  const broker = new Broker();
  const [ann, bob] = [new Receiver(broker, 'ann'), new Receiver(broker, 'bob')];
  broker.stores(...Array.from({ length: 33 }, (_, index) => `${String.fromCharCode(97 + index)}1`));
  expect(ann.receives()).toEqual(['a1', 'b1']);
  expect(ann.receives({ isReconnected: true })).toEqual(['c1']);

  ann.acks('a1');
  ann.acks('c1');
  broker.waits(doubtedMs, { hearing: [ann, bob] });

  expect(bob.receives({ invisibleMs: 1 })).not.toContain('b1');
});

test('a doubted reply may be waiting for her handler, so its time starts when the earlier ones are finished', () => {
  const { broker, ann, bob, waits } = annIsSent('a1');
  broker.stores('b1');
  expect(ann.receives()).toEqual(['b1']);
  ann.receives({ isReconnected: true });

  waits(doubtedMs);
  waits(doubtedMs - 1);
  ann.acks('a1');
  waits(doubtedMs - 1);
  expect(bob.receives()).toEqual([]);
  waits(1);

  expect(bob.receives()).toEqual(['b1']);
});

test('a message that she drops without a word fails after an hour, however well the later ones go', () => {
  const { broker, ann, bob, waits } = annIsSent('a1');
  broker.stores('b1');
  expect(ann.receives()).toEqual(['b1']);

  waits(unansweredMs - 1);
  ann.acks('b1');
  waits(1);

  expect(bob.receives()).toEqual(['a1']);
  expect(bob.attemptAt('a1')).toBe(2);
});

test('when she falls silent her messages move, and her late ack counts while nobody has had them', () => {
  const { broker, ann, bob } = annIsSent('a1', 'a2');

  broker.waits(LEASE_MS, { hearing: [bob] });

  expect(ann.acks('a1')).toBe('finished');
  expect(bob.receives()).toEqual(['a2']);
});

test('her heartbeat keeps her a member while she holds something, and not for ever once she has stopped asking', () => {
  const { broker, ann } = annIsSent('a1');
  const beatsFor = (ms: number) => {
    for (let leftMs = ms; leftMs > 0; leftMs -= LEASE_MS / 2) {
      ann.sendsHeartbeat();
      broker.waits(LEASE_MS / 2);
    }
    return broker.subscription.members.has('ann');
  };

  expect(beatsFor(2 * idleMs)).toBe(true);
  ann.acks('a1');
  expect(beatsFor(idleMs - LEASE_MS)).toBe(true);
  expect(beatsFor(2 * LEASE_MS)).toBe(false);
});
