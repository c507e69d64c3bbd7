import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { interleaved, named, someKeys, whenAborted } from '../../support/ledger.ts';
import { failOn, group, ORDERINGS, stage, topic } from '../../support/stage.ts';

describe.each(ORDERINGS)('ordering by %s', (ordering) => {
  test('a failure is retried before the messages that were fetched behind it', async () => {
    const { ledger, notices, send, consume, expectDone } = await stage({ queues: 1 });
    const cause = new Error('once');
    await consume('only', { ordering }, (name, { attempt }) => {
      if (name === 'A2' && attempt === 1) throw cause;
    });
    // A consumer fetches ahead only once it has seen that its handler is fast.
    const warmUp = named('W', 1, 200);
    await send(warmUp);
    await expectDone(warmUp);
    await send(named('A', 1, 5));

    await expectDone([...warmUp, ...named('A', 1, 5)]);
    expect(ledger.started('A')).toEqual(['A1', 'A2', 'A2', 'A3', 'A4', 'A5']);
    expect([ledger.attemptsAt('A2'), ledger.attemptsAt('A3')]).toEqual([[1, 2], [1]]);
    expect(notices).toEqual([{ code: 'HANDLER_FAILED', message: expect.stringContaining('key "A"'), cause }]);
  });

  test('the delay doubles up to its limit', async () => {
    const { ledger, send, consume } = await stage({ queues: 1 });
    await send(['A1']);
    await consume('only', { ordering, retry: { delayMs: 20, maxDelayMs: 80 } }, failOn('A1'));
    // Without the limit, the twelfth attempt would be forty seconds away.
    await expect.poll(() => ledger.attempts.length).toBeGreaterThanOrEqual(12);
    const times = ledger.attempts.map(({ startedAtMs }) => startedAtMs);
    for (const [index, delayMs] of [20, 40, 80, 80].entries()) {
      expect(times[index + 1] - times[index]).toBeGreaterThanOrEqual(delayMs - 3);
    }
  });

  test('a parked lane outlasts a restart, and goes on in order when it is retried', async () => {
    const { admin, ledger, send, consume, explain, restartBroker, expectDone } = await stage({ queues: 1 });
    const options = { ordering, retry: { maxAttempts: 3, delayMs: 1 } };
    const parked = { state: 'parked', attempts: 3, lastError: 'A2 was declined' };
    const broken = await consume('broken', options, failOn('A2'));
    await send(['A1', 'A2']);
    await expect.poll(() => explain('A')).toMatchObject(parked);
    await send(['A3', 'A4']);
    await restartBroker();
    await broken.close();

    await consume('fixed', options);
    await sleep(200);
    expect(await explain('A')).toMatchObject({ ...parked, waiting: 2 });
    expect(ledger.started()).toEqual(['A1', 'A2', 'A2', 'A2']);
    await Promise.all([admin.retryKey({ group, topic, key: 'A' }), send(['A5'])]);
    await expectDone(named('A', 1, 5));
  });

  test('attempts are counted across members and restarts', async () => {
    const { ledger, send, consume, explain, restartBroker } = await stage({ queues: 1 });
    const options = { ordering, retry: { maxAttempts: 4, delayMs: 1 } };
    await send(['A1']);
    const first = await consume('first', options, (_name, { attempt }) => {
      if (attempt === 2) first.pause();
      throw new Error('down');
    });
    await expect.poll(() => explain('A')).toMatchObject({ attempts: 2, lastError: 'down' });
    await first.close();
    await restartBroker();

    await consume('second', options, failOn('A1'));
    await expect.poll(() => explain('A')).toMatchObject({ state: 'parked' });
    expect(ledger.attemptsAt('A1')).toEqual([1, 2, 3, 4]);
  });

  test('skipping a parked message lets the rest of its lane go on', async () => {
    const { admin, send, consume, explain, progress, expectDone } = await stage({ queues: 1 });
    const sent = await send(named('A', 1, 4));
    await consume('only', { ordering, retry: { maxAttempts: 1 } }, failOn('A2'));
    await expect.poll(() => explain('A')).toMatchObject({ state: 'parked' });
    await admin.skipKey({ group, topic, key: 'A', position: sent[1].position });
    await expectDone(['A1', 'A3', 'A4']);
    expect((await progress()).skipped).toBe(1);
  });

  test('dead letters let the lane go on, and return in order to their group alone', async () => {
    const { admin, ledger, send, consumer, consume, expectDone } = await stage({ queues: 1 });
    const audited = [];
    await consumer({ ordering, group: 'audit' }).start(({ body }) => audited.push(body.toString()));
    let work = failOn('A2', 'A3');
    const retry = { maxAttempts: 2, delayMs: 1, onExhausted: 'dead-letter' };
    await consume('only', { ordering, retry }, (name) => work(name));
    await send(named('A', 1, 4));
    await expectDone(['A1', 'A4']);
    expect(ledger.started()).toEqual(['A1', 'A2', 'A2', 'A3', 'A3', 'A4']);
    expect(await admin.listDeadLetters({ group })).toMatchObject({
      total: 2,
      deadLetters: ['A2', 'A3'].map((name) => ({ key: 'A', attempts: 2, lastError: `${name} was declined` })),
    });

    work = failOn();
    await admin.redriveDeadLetters({ group });
    await send(['A5']);
    await expectDone(['A1', 'A4', 'A2', 'A3', 'A5']);
    await expect.poll(() => audited).toEqual(named('A', 1, 5));
  });

  test('whatever a handler throws is a failure', async () => {
    const { ledger, send, consumer, explain } = await stage({ queues: 1 });
    const thrown = [undefined, '', Object.create(null), Symbol('odd'), new Error('x'.repeat(100_000))];
    await send(['A1']);
    await consumer({ ordering, retry: { maxAttempts: thrown.length, delayMs: 0 } }).start(({ attempt }) => {
      ledger.done.push(String(attempt));
      throw thrown[attempt - 1];
    });
    await expect.poll(() => explain('A')).toMatchObject({ state: 'parked', lastError: 'x'.repeat(1000) });
    expect(ledger.done).toEqual(['1', '2', '3', '4', '5']);
  });

  test('a slow handler keeps its lane, and one that times out counts a failure', async () => {
    const { ledger, send, consume, explain, gate, expectDone } = await stage({ queues: 4 });
    const deaf = gate();
    const leaseMs = 800;
    const work = (name, { attempt }, { signal }) => {
      if (name === 'A1') return sleep(5 * leaseMs, undefined, { signal });
      if (name === 'B1' && attempt === 1) return whenAborted(signal);
      return name === 'C1' && deaf.opened;
    };
    const options = { ordering, leaseMs, handlerTimeoutMs: 6 * leaseMs, retry: { delayMs: 1 } };
    await consume('only', options, work);
    const names = interleaved(['A', 'B', 'C', 'D'], 1, 2);
    await send(names);
    await expect.poll(() => ledger.done).toEqual(['D1', 'D2']);

    await expect.poll(() => ledger.done).toEqual(expect.arrayContaining(['A2', 'B2']));
    expect([ledger.attemptsAt('A1'), ledger.attemptsAt('B1')]).toEqual([[1], [1, 2]]);
    expect(ledger.started('C')).toEqual(['C1']);
    expect(await explain('C')).toMatchObject({
      state: 'running',
      holder: expect.stringMatching(/^only#/),
      head: { preview: 'C1' },
      waiting: 1,
    });

    // Its return comes too late to count as a success.
    deaf.open();
    await expectDone(['C1', ...names]);
    expect(ledger.attemptsAt('C1')).toEqual([1, 2]);
  });
});

test('by key, a failing key with a deep backlog stops only itself', async () => {
  const { ledger, send, consume, explain, expectDone } = await stage({ queues: 1 });
  const [bad, healthy] = [named('A', 1, 20_000), interleaved(someKeys(100), 1, 3)];
  await send([...bad, ...healthy]);
  let work = failOn('A1');
  await consume('only', { retry: { delayMs: 10, maxDelayMs: 50 } }, (name) => work(name));
  await expect.poll(() => ledger.done.length).toBe(healthy.length);
  expect(await explain('A')).toMatchObject({ waiting: bad.length - 1, lastError: 'A1 was declined' });

  work = failOn();
  await expectDone([...bad, ...healthy]);
});

test('by key, thousands of keys fail together and then recover in order', async () => {
  const { ledger, send, consume, progress, expectDone } = await stage();
  const names = interleaved(someKeys(2000), 1, 3);
  await send(names);
  let isDown = true;
  await consume('only', { retry: { delayMs: 200, maxDelayMs: 500 } }, () => {
    if (isDown) throw new Error('the database is down');
  });
  await expect.poll(async () => (await progress()).lanes.failing).toBe(2000);
  expect(ledger.done).toEqual([]);
  isDown = false;
  await expectDone(names);
});

test.each(ORDERINGS)(
  'by %s, a handler past its timeout keeps its lane, and the broker says why',
  async (ordering) => {
    const { ledger, send, consume, explain, gate, restartBroker, expectDone } = await stage({ queues: 1 });
    const deaf = gate();
    await send(['A1', 'A2']);
    await consume('deaf', { ordering, handlerTimeoutMs: 50, leaseMs: 30_000 }, () => deaf.opened);
    const overdue = { state: 'running', reason: expect.stringContaining('timed out after 50 ms') };
    await expect.poll(() => explain('A')).toMatchObject(overdue);
    await consume('other', { ordering });
    await restartBroker();
    await expect.poll(() => explain('A')).toMatchObject(overdue);
    expect(ledger.started()).toEqual(['A1']);

    deaf.open();
    await expectDone(['A1', 'A1', 'A2']);
    expect(ledger.attemptsAt('A1')).toEqual([1, 2]);
  },
);

test('by key, a group at its limit of lanes says so, and goes on when one finishes', async () => {
  const { admin, ledger, send, consume, explain, progress } = await stage({ queues: 1 }, { maxLanes: 2 });
  const [first] = await send(['A1', 'B1', 'C1']);
  await consume('only', { retry: { maxAttempts: 1 } }, failOn('A1', 'B1'));
  await expect.poll(async () => (await progress()).lanes).toMatchObject({ parked: 2, limitReached: true });
  expect(await explain('C')).toMatchObject({ state: 'blocked', reason: expect.stringContaining('maxLanes') });

  await admin.skipKey({ group, topic, key: 'A', position: first.position });
  await expect.poll(() => ledger.done).toEqual(['C1']);
});

test('by queue, a skip gets past filtered messages, but not past another key or a gate', async () => {
  const { admin, send, consume, explain } = await stage({ queues: 1 });
  await (await consume('gone', { ordering: 'queue', tags: 'paid' })).close();
  await send(['A1'], { tag: 'created' });
  const sent = await send(['B1', 'C1'], { tag: 'paid' });
  await admin.resizeTopic(topic, 2);
  sent.push(...(await send(['E1'], { tag: 'paid' })));
  const skip = (key, { position }) => admin.skipKey({ group, topic, key, position });

  await expect(skip('C', sent[1])).rejects.toMatchObject({ code: 'CONFLICT' });
  await expect(skip('E', sent[2])).rejects.toMatchObject({ message: expect.stringContaining('resized') });
  expect(await skip('B', sent[0])).toEqual({ skipped: true });
  expect([(await explain('B')).state, (await explain('C')).state]).toEqual(['idle', 'waiting']);
});

test('by queue, a parked message holds its own queue and no other, and says so', async () => {
  const { ledger, notices, send, consume } = await stage({ queues: 2 });
  // A and C share a queue.
  await send(['A1', 'C1', 'B1', 'B2']);
  await consume('only', { ordering: 'queue', retry: { maxAttempts: 1 } }, failOn('A1'));
  await expect.poll(() => notices.map(({ code }) => code)).toEqual(['HANDLER_FAILED', 'QUEUE_PARKED']);
  await expect.poll(() => ledger.done).toEqual(['B1', 'B2']);
  expect(ledger.started('C')).toEqual([]);
});
