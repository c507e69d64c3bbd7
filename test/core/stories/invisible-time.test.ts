// Ann is a simple consumer. What she is lent has a deadline of its own, whatever becomes of her.
import { expect, test } from 'vitest';
import { Broker, KeyConsumer, LEASE_MS, Receiver } from './cast.ts';

const invisibleMs = 3 * LEASE_MS;

function annHolds(...names: string[]) {
  const broker = new Broker();
  const [ann, bob] = [new Receiver(broker, 'ann'), new Receiver(broker, 'bob')];
  broker.stores(...names);
  expect(ann.receives({ invisibleMs })).toEqual([names[0]]);
  return { broker, ann, bob };
}

test('the time holds although her lease ends, and its end is a failed attempt with no back-off', () => {
  const { broker, bob } = annHolds('a1', 'a2');

  broker.waits(invisibleMs - 1, { hearing: [bob] });
  expect(bob.receives()).toEqual([]);
  broker.waits(1, { hearing: [bob] });

  expect(bob.receives()).toEqual(['a1']);
  expect(bob.attemptAt('a1')).toBe(2);
  expect([...broker.subscription.members.keys()]).toEqual(['bob']);
});

test('the time ends although she lives, and only for the message that has it', () => {
  const { broker, ann, bob } = annHolds('a1');
  broker.stores('b1');
  expect(ann.receives({ invisibleMs: 2 * invisibleMs })).toEqual(['b1']);

  broker.waits(invisibleMs, { hearing: [ann, bob] });

  expect(bob.receives({ invisibleMs })).toEqual(['a1']);
});

test('an extended time survives a restart in full, and so does her receipt', () => {
  const { broker, ann, bob } = annHolds('a1', 'a2');
  expect(ann.says({ type: 'extended', invisibleMs: 2 * invisibleMs }, 'a1')).toBe('accepted');
  broker.waits(invisibleMs, { hearing: [bob] });

  broker.restarts();
  broker.waits(2 * invisibleMs - 1, { hearing: [bob] });

  expect(bob.receives()).toEqual([]);
  expect(ann.acks('a1')).toBe('accepted');
  expect(bob.receives()).toEqual(['a2']);
});

test('a time that nobody extends ends after a restart too', () => {
  const { broker, bob } = annHolds('a1');

  broker.restarts();
  broker.waits(invisibleMs, { hearing: [bob] });

  expect(bob.receives()).toEqual(['a1']);
});

test('her late ack counts while nobody else has the key', () => {
  const { broker, ann, bob } = annHolds('a1', 'a2');

  broker.waits(invisibleMs, { hearing: [ann, bob] });

  expect(ann.acks('a1')).toBe('finished');
  expect(bob.receives()).toEqual(['a2']);
  expect(bob.attemptAt('a2')).toBe(1);
});

test('nothing that she says late touches the next holder, or the next message', () => {
  const { broker, ann, bob } = annHolds('a1', 'a2', 'a3');
  const saysAll = () => [
    ann.fails('a1'),
    ann.says({ type: 'extended', invisibleMs: 0 }, 'a1'),
    ann.acks('a1'),
  ];
  broker.waits(invisibleMs, { hearing: [ann, bob] });

  expect(bob.receives()).toEqual(['a1']);
  expect(saysAll()).toEqual(['stale', 'stale', 'stale']);
  expect(ann.receives()).toEqual([]);
  bob.acks('a1');
  expect(bob.receives()).toEqual(['a2']);
  expect(saysAll()).toEqual(['finished', 'finished', 'finished']);
  broker.waits(invisibleMs, { hearing: [ann, bob] });

  expect(ann.receives()).toEqual([]);
  expect(broker.subscription.lanes.table.get('a')).toMatchObject({ count: 2, failure: undefined });
});

test('her receipt for an earlier attempt is no good for the one that she has now', () => {
  const { broker, ann } = annHolds('a1');
  const first = ann.receipts.get('a1');
  broker.waits(invisibleMs, { hearing: [ann] });
  expect(ann.receives({ invisibleMs })).toEqual(['a1']);

  expect(ann.fails(first)).toBe('stale');

  expect(ann.acks('a1')).toBe('accepted');
});

test('an operator skips her message, and her late ack does not finish the one behind it', () => {
  const { broker, ann, bob } = annHolds('a1', 'a2');
  broker.subscription.pass(broker.messageNamed('a1'), 'skipped');
  broker.waits(invisibleMs, { hearing: [ann, bob] });
  expect(bob.receives({ invisibleMs })).toEqual(['a2']);
  expect(bob.attemptAt('a2')).toBe(1);

  ann.acks('a1');
  broker.waits(invisibleMs, { hearing: [ann, bob] });

  expect(ann.receives()).toEqual(['a2']);
});

test('a message that she postpones holds its key, also through a restart, and keeps its attempt', () => {
  const { broker, ann } = annHolds('a1', 'a2');
  broker.state.groups.configure('billing', {
    retry: { maxAttempts: 1, delayMs: 0, maxDelayMs: 0, onExhausted: 'park' },
  });
  ann.says({ type: 'postponed', delayMs: 5000 }, 'a1');

  broker.restarts();
  broker.waits(4999);
  expect(ann.receives()).toEqual([]);
  broker.waits(1);

  expect(ann.receives()).toEqual(['a1']);
  expect(ann.attemptAt('a1')).toBe(1);
});

test('the group’s policy reaches her while she runs, and our own consumer keeps its own', () => {
  const { broker, ann } = annHolds('a1');
  const cat = new KeyConsumer(broker, 'cat');
  const retry = { maxAttempts: 1, delayMs: 0, maxDelayMs: 0, onExhausted: 'park' } as const;

  broker.state.groups.configure('billing', { retry });
  broker.restarts();
  ann.fails('a1');

  expect(broker.subscription.lanes.table.get('a').failure.state).toBe('parked');
  expect(cat.renews().retry.maxAttempts).toBeUndefined();
});
