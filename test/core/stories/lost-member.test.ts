// Ann falls silent while she holds messages. She may be dead, or only cut off and still at work.
import { expect, test } from 'vitest';
import { Broker, KeyConsumer, LEASE_MS, QueueConsumer } from './cast.ts';

test('her key waits for her whole lease, and no other key waits with it', () => {
  const broker = new Broker();
  const [ann, bob] = [new KeyConsumer(broker, 'ann'), new KeyConsumer(broker, 'bob')];
  broker.stores('a1');

  expect(ann.fetches()).toEqual(['a1']);
  broker.stores('a2', 'b1');
  broker.waits(LEASE_MS - 1, { hearing: [bob] });
  expect(bob.fetches()).toEqual(['b1']);

  broker.waits(1);
  expect(bob.fetches()).toEqual(['a1']);
});

test('her run comes again one message at a time, since any of them may have killed her', () => {
  const broker = new Broker();
  const [ann, bob] = [new KeyConsumer(broker, 'ann'), new KeyConsumer(broker, 'bob')];
  broker.stores('a1', 'a2');

  expect(ann.fetches()).toEqual(['a1', 'a2']);
  broker.stores('a3', 'a4');
  broker.waits(LEASE_MS, { hearing: [bob] });

  expect(bob.fetches()).toEqual(['a1']);
  bob.acks('a1');
  expect(bob.fetches()).toEqual(['a2']);
  bob.acks('a2');
  expect(bob.fetches()).toEqual(['a3', 'a4']);
});

test('a broker that restarts remembers her key, and gives her a whole lease again', () => {
  const broker = new Broker();
  const [ann, bob] = [new KeyConsumer(broker, 'ann'), new KeyConsumer(broker, 'bob')];
  broker.stores('a1');

  expect(ann.fetches()).toEqual(['a1']);
  broker.waits(LEASE_MS - 1, { hearing: [bob] });
  broker.restarts();
  broker.waits(LEASE_MS - 1, { hearing: [bob] });
  expect(bob.fetches()).toEqual([]);

  broker.waits(1);
  expect(bob.fetches()).toEqual(['a1']);
});

test('her queue waits for her whole lease, and goes on from her last commit', () => {
  const broker = new Broker();
  const [ann, bob] = [new QueueConsumer(broker, 'ann'), new QueueConsumer(broker, 'bob')];
  broker.stores('a1', 'a2', 'b1');

  expect(ann.pulls()).toEqual(['a1', 'a2', 'b1']);
  ann.commits('a1');
  broker.waits(LEASE_MS - 1, { hearing: [bob] });
  expect(bob.pulls()).toEqual([]);

  broker.waits(1);
  expect(bob.pulls()).toEqual(['a2', 'b1']);
});
