import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import {
  idempotent,
  idempotentBatch,
  MemoryIdempotenceStore,
  PermanentError,
  RetryLater,
} from '../../../src/index.ts';
import { named, whenAborted } from '../../support/ledger.ts';
import { group, ORDERINGS, stage, topic } from '../../support/stage.ts';

const HOUR_MS = 3_600_000;
const DEAD_LETTER = { onExhausted: 'dead-letter' };

/** The same file under another name is loaded anew, as a second copy of the package would be. */
const OTHER_COPY = '../../../src/client/consumer/steering.ts?copy';

const throwOn = (name: string, error: Error) => (started: string) => {
  if (started === name) throw error;
};

describe.each(ORDERINGS)('ordering by %s', (ordering) => {
  test('RetryLater waits that long, uses no attempt, and leaves its slot to other lanes', async () => {
    const { ledger, notices, send, consume, expectDone } = await stage({ queues: 2 });
    await send(['A1', 'A2', 'B1']);
    const retry = { maxAttempts: 2, delayMs: 1 };
    await consume('only', { ordering, concurrency: 1, retry }, (name) => {
      const calls = ledger.attemptsAt('A1').length;
      if (name === 'A1' && calls === 2) throw new Error('once');
      if (name === 'A1' && calls < 5) throw new RetryLater({ delayMs: 100 });
    });
    await expectDone(['A1', 'A2', 'B1']);
    expect(ledger.attemptsAt('A1')).toEqual([1, 1, 2, 2, 2]);
    expect(ledger.done[0]).toBe('B1');
    const times = ledger.attempts.filter(({ name }) => name === 'A1').map(({ startedAtMs }) => startedAtMs);
    for (const call of [0, 2, 3]) expect(times[call + 1] - times[call]).toBeGreaterThanOrEqual(98);
    expect(notices.map(({ code }) => code)).toEqual(['HANDLER_FAILED']);
  });

  test('the wait is explained, outlasts its consumer and the broker, and ends with retryKey', async () => {
    const { ledger, admin, send, consume, explain, progress, restartBroker, expectDone } = await stage();
    await send(named('A', 1, 2));
    const first = await consume('first', { ordering }, throwOn('A1', new RetryLater({ delayMs: HOUR_MS })));
    await expect.poll(async () => (await explain('A')).nextTryAt).toBeDefined();
    await first.close();
    await restartBroker();
    await consume('second', { ordering });
    await send(['B1']);
    await expect.poll(() => ledger.done).toEqual(['B1']);
    await sleep(100);

    const explanation = await explain('A');
    expect(explanation).toMatchObject({ state: 'waiting', attempts: 0, waiting: 1 });
    expect(explanation.reason).toContain('asked to get its first message later');
    expect(explanation.nextTryAt.getTime() - Date.now()).toBeGreaterThan(HOUR_MS - 60_000);
    expect((await progress()).lanes).toMatchObject({ failing: 0, parked: 0 });
    expect(ledger.started('A')).toEqual(['A1']);

    expect(await admin.retryKey({ group, topic, key: 'A' })).toMatchObject({ retried: true });
    await expectDone(['A1', 'A2', 'B1']);
    expect(ledger.attemptsAt('A1')).toEqual([1, 1]);
  });

  test('PermanentError parks at once, also from another copy of the package', async () => {
    const other = await import(OTHER_COPY);
    expect(other.PermanentError).not.toBe(PermanentError);
    const { ledger, notices, send, consume, explain } = await stage({ queues: 2 });
    await send(['A1', 'A2', 'B1']);
    await consume('only', { ordering }, (name) => {
      if (name === 'B1') throw new other.RetryLater({ delayMs: HOUR_MS });
      throw new other.PermanentError('bad body', { cause: new SyntaxError('not JSON') });
    });
    await expect
      .poll(() => explain('A'))
      .toMatchObject({ state: 'parked', attempts: 1, lastError: 'bad body: not JSON' });
    await expect.poll(() => explain('B')).toMatchObject({ attempts: 0, nextTryAt: expect.any(Date) });
    expect(ledger.started().sort()).toEqual(['A1', 'B1']);
    await expect
      .poll(() => notices.map(({ code }) => code))
      .toEqual(['HANDLER_FAILED', ...(ordering === 'queue' ? ['QUEUE_PARKED'] : [])]);
  });

  test.each(['start', 'startBatch'])(
    "under %s, a PermanentError's dead letter is not taken for applied when it is replayed",
    async (start) => {
      const { admin, send, consumer } = await stage({ queues: 1 });
      await send(named('A', 1, 3));
      const store = new MemoryIdempotenceStore();
      const applied = [];
      let refused = 'A2';
      const apply = (input) => {
        const names = [input].flat().map(({ body }) => body.toString());
        if (names.includes(refused)) throw new PermanentError('bad body');
        applied.push(...names);
      };
      const wrap = start === 'start' ? idempotent : idempotentBatch;
      await consumer({ ordering, retry: DEAD_LETTER })[start](wrap(apply, store));
      await admin.waitUntilDrained({ group });
      expect(await admin.listDeadLetters({ group })).toMatchObject({ deadLetters: [{ attempts: 1 }] });

      refused = undefined;
      await admin.resetGroup({ group, topic, to: 'first' });
      await expect.poll(() => applied).toEqual(['A1', 'A3', 'A2']);
    },
  );
});

test('a handler that has timed out has failed, whatever it then throws', async () => {
  const { send, consume, explain } = await stage();
  await send(['A1', 'B1']);
  await consume('only', { handlerTimeoutMs: 10, retry: { delayMs: HOUR_MS } }, (name, _, { signal }) =>
    whenAborted(signal).catch(() => {
      throw name === 'A1' ? new RetryLater({ delayMs: 1 }) : new PermanentError('no answer');
    }),
  );
  for (const key of ['A', 'B'])
    await expect.poll(() => explain(key)).toMatchObject({ state: 'failing', attempts: 1 });
});

test('a delay is a number from 0 to 7 days', () => {
  const weekMs = 168 * HOUR_MS;
  expect([0, 0.2, weekMs].map((delayMs) => new RetryLater({ delayMs }).delayMs)).toEqual([0, 1, weekMs]);
  const refused = [-1, -0.5, Number.NaN, Infinity, weekMs + 1, '60', undefined].map((delayMs) => ({
    delayMs,
  }));
  for (const options of [...refused, undefined, 1000, { delayMs: 1, delay: 2 }])
    expect(() => new RetryLater(options)).toThrow(expect.objectContaining({ code: 'INVALID_ARGUMENT' }));
});
