// An operator resets the group while Ann's report of her work is on its way.
import { expect, test } from 'vitest';
import { Broker, KeyConsumer, LEASE_MS, QueueConsumer } from './cast.ts';

test('a commit from before a reset does not undo it', () => {
  const broker = new Broker();
  const ann = new QueueConsumer(broker, 'ann');
  broker.stores('a1', 'a2', 'a3');

  expect(ann.pulls()).toEqual(['a1', 'a2', 'a3']);
  ann.commits('a1');
  broker.resetsGroupToStart();
  ann.commits('a2');

  expect(ann.pulls()).toEqual(['a1', 'a2', 'a3']);
});

test('an ack from before a reset finishes nothing, and the key starts again only after it', () => {
  const broker = new Broker();
  const [ann, bob] = [new KeyConsumer(broker, 'ann'), new KeyConsumer(broker, 'bob')];
  broker.stores('a1', 'a2');

  expect(ann.fetches()).toEqual(['a1', 'a2']);
  broker.resetsGroupToStart();
  // Her handler may still be running.
  expect(bob.fetches()).toEqual([]);
  ann.acks('a2');

  expect(bob.fetches()).toEqual(['a1', 'a2']);
});

test('nor does a late ack reach across a reset', () => {
  const broker = new Broker();
  const [ann, bob] = [new KeyConsumer(broker, 'ann'), new KeyConsumer(broker, 'bob')];
  broker.stores('a1', 'a2');

  expect(ann.fetches()).toEqual(['a1', 'a2']);
  broker.resetsGroupToStart();
  expect(bob.fetches()).toEqual([]);
  broker.waits(LEASE_MS, { hearing: [bob] });
  expect(() => ann.acks('a2')).toThrow(/no longer a member/);

  expect(bob.fetches()).toEqual(['a1', 'a2']);
});
