// A topic grows from two queues to four. The key `b` moves from queue 0 to 2, and `c` from queue 1 to 3.
import { expect, test } from 'vitest';
import { Broker, KeyConsumer, QueueConsumer } from './cast.ts';

test('a key’s new queue waits for its old one, and for no other', () => {
  const broker = new Broker({ queues: 2 });
  const [ann, bob] = [new QueueConsumer(broker, 'ann'), new QueueConsumer(broker, 'bob')];
  broker.stores('b1', 'c1');
  broker.resizesTo(4);
  broker.stores('b2', 'c2');

  expect(ann.pulls(0)).toEqual(['b1']);
  expect(ann.pulls(1)).toEqual(['c1']);
  expect(bob.pulls(2)).toEqual([]);

  ann.commits('b1');
  expect(bob.pulls(2)).toEqual(['b2']);
  expect(bob.pulls(3)).toEqual([]);
});

test('a reset closes the gate again, and the old queue waits for a handler that is beyond it', () => {
  const broker = new Broker({ queues: 2 });
  const [ann, bob] = [new QueueConsumer(broker, 'ann'), new QueueConsumer(broker, 'bob')];
  broker.stores('b1');
  broker.resizesTo(4);
  broker.stores('b2');
  expect(ann.pulls(0)).toEqual(['b1']);
  ann.commits('b1', { release: true });
  expect(bob.pulls(2)).toEqual(['b2']);

  broker.resetsGroupToStart();
  // Bob may still be handling b2.
  expect(ann.pulls(0)).toEqual([]);
  bob.commits('b2', { release: true });

  expect(ann.pulls(0)).toEqual(['b1']);
  expect(bob.pulls(2)).toEqual([]);
});

test('a group that orders by key needs no gate: a key is one lane, whatever queues it is in', () => {
  const broker = new Broker({ queues: 2 });
  const [ann, bob] = [new KeyConsumer(broker, 'ann'), new KeyConsumer(broker, 'bob')];
  broker.stores('b1');
  expect(ann.fetches()).toEqual(['b1']);
  broker.resizesTo(4);
  broker.stores('b2');

  expect(bob.fetches()).toEqual([]);
  ann.acks('b1');
  expect(bob.fetches()).toEqual(['b2']);
});
