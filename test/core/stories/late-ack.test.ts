// Ann's handler outlasts her lease. She reports what she finished when she is no longer a member.
import { expect, test } from 'vitest';
import { Broker, KeyConsumer, LEASE_MS, QueueConsumer } from './cast.ts';

const NO_MEMBER = /no longer a member/;

test('a late ack counts while nobody else has had the key', () => {
  const broker = new Broker();
  const [ann, bob] = [new KeyConsumer(broker, 'ann'), new KeyConsumer(broker, 'bob')];
  broker.stores('a1', 'a2', 'a3');

  expect(ann.fetches()).toEqual(['a1', 'a2', 'a3']);
  broker.waits(LEASE_MS, { hearing: [bob] });
  expect(() => ann.acks('a2')).toThrow(NO_MEMBER);

  expect(bob.fetches()).toEqual(['a3']);
});

test('a late ack takes nothing from the key’s new holder', () => {
  const broker = new Broker();
  const [ann, bob] = [new KeyConsumer(broker, 'ann'), new KeyConsumer(broker, 'bob')];
  broker.stores('a1', 'a2', 'a3');

  expect(ann.fetches()).toEqual(['a1', 'a2', 'a3']);
  broker.waits(LEASE_MS, { hearing: [bob] });
  expect(bob.fetches()).toEqual(['a1']);
  expect(() => ann.acks('a3')).toThrow(NO_MEMBER);
  bob.acks('a1');

  // Bob has repeated a1 after Ann's a3. If a2 and a3 did not come again, a1 would be the key's last word.
  expect(bob.fetches()).toEqual(['a2']);
});

test('if the new holder vanishes too, a late ack counts for the repeated message alone', () => {
  const broker = new Broker();
  const [ann, bob, cat] = ['ann', 'bob', 'cat'].map((name) => new KeyConsumer(broker, name));
  broker.stores('a1', 'a2', 'a3');

  expect(ann.fetches()).toEqual(['a1', 'a2', 'a3']);
  broker.waits(LEASE_MS, { hearing: [bob, cat] });
  expect(bob.fetches()).toEqual(['a1']);
  expect(() => ann.acks('a3')).toThrow(NO_MEMBER);
  broker.waits(LEASE_MS, { hearing: [cat] });

  expect(cat.fetches()).toEqual(['a2']);
});

test('an ack that is sent again does not free the run that followed it', () => {
  const broker = new Broker();
  const [ann, bob, cat] = ['ann', 'bob', 'cat'].map((name) => new KeyConsumer(broker, name));
  broker.stores('a1', 'a2');

  expect(ann.fetches()).toEqual(['a1', 'a2']);
  ann.acks('a1');
  expect(bob.fetches()).toEqual(['a2']);
  ann.acks('a1');

  expect(cat.fetches()).toEqual([]);
});

test('a late commit counts while nobody else has had the queue', () => {
  const broker = new Broker();
  const [ann, bob] = [new QueueConsumer(broker, 'ann'), new QueueConsumer(broker, 'bob')];
  broker.stores('a1', 'a2', 'a3');

  expect(ann.pulls()).toEqual(['a1', 'a2', 'a3']);
  broker.waits(LEASE_MS, { hearing: [bob] });
  expect(() => ann.commits('a2')).toThrow(NO_MEMBER);

  expect(bob.pulls()).toEqual(['a3']);
});

test('a late commit takes nothing from the queue’s new holder', () => {
  const broker = new Broker();
  const [ann, bob] = [new QueueConsumer(broker, 'ann'), new QueueConsumer(broker, 'bob')];
  broker.stores('a1', 'a2', 'a3');

  expect(ann.pulls()).toEqual(['a1', 'a2', 'a3']);
  broker.waits(LEASE_MS, { hearing: [bob] });
  expect(bob.pulls()).toEqual(['a1', 'a2', 'a3']);
  expect(() => ann.commits('a3')).toThrow(NO_MEMBER);

  expect(bob.pulls()).toEqual(['a1', 'a2', 'a3']);
});
