import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { byKey, interleaved, keyOfName, named, someKeys } from '../../support/ledger.ts';
import { failOn, group, ORDERINGS, stage } from '../../support/stage.ts';

/** Longer than any test waits, so a hand-over that works has not waited for a lease. */
const LONG_LEASE_MS = 600_000;

describe.each(ORDERINGS)('ordering by %s', (ordering) => {
  test('a second member gets work, and takes over from the first without waiting for a lease', async () => {
    const { ledger, send, consume, expectDone } = await stage();
    const names = interleaved(someKeys(40), 1, 100);
    await send(names);
    let work = () => sleep(20);
    const options = { ordering, concurrency: 8, leaseMs: LONG_LEASE_MS };
    const first = await consume('first', options, () => work());
    await expect.poll(() => ledger.done.length).toBeGreaterThan(20);
    await consume('second', options, () => work());
    await expect.poll(() => ledger.startedBy('second').length).toBeGreaterThan(20);
    await first.close();

    work = () => {};
    await expectDone(names);
    expect(ledger.attempts).toHaveLength(names.length);
  });

  test('rolling restarts repeat nothing and overlap nothing', async () => {
    const { ledger, errors, send, consume, expectDone } = await stage({ queues: 6 });
    const keys = someKeys(30);
    const start = (index) => consume(`member ${index}`, { ordering, concurrency: 4 }, () => sleep(3));
    const members = await Promise.all([0, 1, 2].map(start));
    for (let round = 0; round < 9; round++) {
      await send(interleaved(keys, 5 * round + 1, 5 * round + 5));
      await expect.poll(() => ledger.done.length, { interval: 2 }).toBeGreaterThan(150 * round + 30);
      await members[round % 3].close();
      members[round % 3] = await start(round % 3);
    }
    await expectDone(interleaved(keys, 1, 45));
    expect(errors).toEqual([]);
  });

  test('two members with one client id are told apart', async () => {
    const { admin, ledger, send, consume, expectDone } = await stage();
    const options = { ordering, clientId: 'container@1', concurrency: 2 };
    for (const member of ['first', 'second']) await consume(member, options, () => sleep(5));
    const ids = (await admin.describeGroup(group)).members.map(({ id }) => id);
    expect(new Set(ids).size).toBe(2);
    expect(ids).toEqual([expect.stringMatching(/^container@1#/), expect.stringMatching(/^container@1#/)]);

    const names = interleaved(someKeys(20), 1, 15);
    await send(names);
    await expectDone(names);
    expect(new Set(ledger.attempts.map(({ member }) => member)).size).toBe(2);
  });

  test('a member with another ordering is refused until the old ones have left', async () => {
    const { ledger, send, consumer, consume, expectDone } = await stage();
    const old = await consume('old', { ordering });
    const next = consumer({ ordering: ORDERINGS.find((candidate) => candidate !== ordering) });
    await expect(next.start(ledger.handler('next'))).rejects.toMatchObject({ code: 'ORDERING_CONFLICT' });

    await old.close();
    await next.start(ledger.handler('next'));
    await send(['A1']);
    await expectDone(['A1']);
  });

  test('members of one group on different topics each get all of theirs', async () => {
    const { admin, ledger, send, consume } = await stage();
    await admin.createTopic('refunds', { queues: 4 });
    await consume('orders', { ordering });
    await consume('refunds', { ordering, topic: 'refunds' });
    const [orders, refunds] = [interleaved('ABCD'.split(''), 1, 2), interleaved('EFGH'.split(''), 1, 2)];
    await Promise.all([send(orders), send(refunds, { topic: 'refunds' })]);
    await expect.poll(() => byKey(ledger.startedBy('orders'))).toEqual(byKey(orders));
    await expect.poll(() => byKey(ledger.startedBy('refunds'))).toEqual(byKey(refunds));
  });

  test('close waits for the running handler, commits it, and starts no other', async () => {
    const { admin, ledger, send, consume, gate, progress } = await stage({ queues: 1 });
    const held = gate();
    await send(named('A', 1, 100));
    const consumer = await consume('only', { ordering }, (name) => name === 'A60' && held.opened);
    await expect.poll(() => ledger.started()).toContain('A60');
    const closing = consumer.close();
    expect(await Promise.race([closing, sleep(200, 'still open')])).toBe('still open');

    held.open();
    await closing;
    expect(ledger.started()).toEqual(named('A', 1, 60));
    expect((await progress()).lag).toBe(40);
    expect((await admin.describeGroup(group)).members).toEqual([]);
  });

  test('a handler may close its own consumer', async () => {
    const { ledger, send, consumer, consume, gate, expectDone } = await stage({ queues: 1 });
    const closed = gate();
    await send(named('A', 1, 100));
    const first = consumer({ ordering, leaseMs: LONG_LEASE_MS });
    await first.start(
      ledger.handler('first', (name) => {
        if (name === 'A70') void first.close().then(closed.open);
      }),
    );
    await closed.opened;
    expect(ledger.done).toEqual(named('A', 1, 70));
    await consume('second', { ordering });
    await expectDone(named('A', 1, 100));
  });
});

test('a group moves from queues to keys and back, repeating and losing nothing', async () => {
  const { ledger, send, consumer, consume, expectDone } = await stage({ queues: 2 });
  const names = interleaved(someKeys(10), 1, 40);
  await send(names);
  const byQueue = consumer({ ordering: 'queue' });
  await byQueue.start(ledger.handler('by queue', () => ledger.done.length >= 50 && byQueue.pause()));
  await expect.poll(() => byQueue.paused).toBe(true);
  await byQueue.close();

  // One key stays behind while the others finish, which no offset of a queue can describe.
  const byLane = await consume('by key', { retry: { delayMs: 10, maxDelayMs: 10 } }, failOn('c30'));
  await expect.poll(() => ledger.done.length).toBe(names.length - 11);
  await byLane.close();

  await consume('by queue again', { ordering: 'queue' });
  await expectDone(names);
  expect(ledger.startedBy('by queue again')).toEqual(named('c', 30, 40));
});

describe('ordering by key alone', () => {
  test('while one member holds a key for long, only that key waits, and newcomers get work', async () => {
    const { ledger, send, consume, gate, expectDone } = await stage({ queues: 1 });
    const held = gate();
    const keys = someKeys(30);
    await send(['A1', 'A2']);
    await consume('holder', { concurrency: 2 }, (name) => (name === 'A1' ? held.opened : sleep(10)));
    await expect.poll(() => ledger.started()).toEqual(['A1']);

    for (let round = 1; round <= 3; round++) {
      const newcomer = await consume(`newcomer ${round}`);
      await send(interleaved(keys, round, round));
      await expect.poll(() => ledger.done.length).toBe(round * keys.length);
      expect(ledger.startedBy(`newcomer ${round}`)).not.toEqual([]);
      await newcomer.close();
    }
    expect(ledger.started('A')).toEqual(['A1']);
    held.open();
    await expectDone(['A1', 'A2', ...interleaved(keys, 1, 3)]);
  });

  test('a member whose slots are all stuck gives back what it had fetched ahead', async () => {
    const { ledger, send, consume, gate, expectDone } = await stage({ queues: 1 });
    const held = gate();
    const [warmUp, names] = [named('W', 1, 300), interleaved(someKeys(20), 1, 5)];
    const options = { concurrency: 2, leaseMs: LONG_LEASE_MS };
    await consume('stuck', options, (name) => !name.startsWith('W') && held.opened);
    await send(warmUp);
    await expectDone(warmUp);
    await send(names);
    await expect.poll(() => ledger.attempts.length).toBe(warmUp.length + 2);

    await consume('other');
    await expect.poll(() => ledger.done.length).toBe(warmUp.length + 18 * 5);
    held.open();
    await expectDone([...warmUp, ...names]);
  });

  test('stuck handlers at the heads of long runs leave the free slots their credit', async () => {
    const { ledger, send, consume, gate } = await stage({ queues: 1 });
    const held = gate();
    const deepKeys = 'ABCDEFGHIJ'.split('');
    await consume('only', {}, (name) => deepKeys.includes(keyOfName(name)) && held.opened);
    await send(named('W', 1, 2000));
    await expect.poll(() => ledger.done.length).toBe(2000);
    await send(deepKeys.flatMap((key) => named(key, 1, 1100)));
    await send(['Z1']);
    await expect.poll(() => ledger.done).toContain('Z1');
  });
});

test('by queue, members share the queues as RocketMQ would', async () => {
  const { consume, progress } = await stage({ queues: 5 });
  for (const member of ['c', 'a', 'b']) await consume(member, { ordering: 'queue' });
  await expect
    .poll(async () => (await progress()).queues.map(({ holder }) => holder?.[0]))
    .toEqual(['a', 'a', 'b', 'b', 'c']);
});

test('by queue, one slot takes turns among the queues', async () => {
  const { ledger, send, consume } = await stage({ queues: 2 });
  await send([...named('A', 1, 2000), ...named('B', 1, 2000)]);
  await consume('only', { ordering: 'queue', concurrency: 1 }, () => sleep(2));
  await expect.poll(() => ledger.done).toEqual(expect.arrayContaining(['A1', 'B1']));
  expect(Math.abs(ledger.done.indexOf('A1') - ledger.done.indexOf('B1'))).toBeLessThan(1000);
});

test('by queue, a closing member hands over its idle queues without waiting for its slowest handler', async () => {
  const { ledger, send, consume, gate, expectDone } = await stage({ queues: 4 });
  const held = gate();
  const options = { ordering: 'queue', leaseMs: LONG_LEASE_MS };
  await send(['A1']);
  const closing = await consume('closing', options, () => held.opened);
  await expect.poll(() => ledger.started()).toEqual(['A1']);
  await consume('staying', options);
  const closed = closing.close();
  await send(['A2', 'B1', 'C1', 'D1']);
  await expect.poll(() => ledger.done.toSorted()).toEqual(['B1', 'C1', 'D1']);

  held.open();
  await closed;
  await expectDone(['A1', 'A2', 'B1', 'C1', 'D1']);
});
