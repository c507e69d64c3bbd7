// What an operator may do to a broker, with each message taking effect once. Every store goes through these.
import { cp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { restoreDataFolder } from '../../../src/broker.ts';
import { Admin, idempotent, type IdempotenceStore, Producer, PushConsumer } from '../../../src/index.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';

export interface Ledger {
  readonly store: IdempotenceStore<unknown>;
  write(transaction: unknown, entry: string): unknown;
  read(): Promise<string[]>;
}

const [group, topic] = ['ledger', 'payments'];
const DEAD_LETTER = { retry: { maxAttempts: 2, delayMs: 0, onExhausted: 'dead-letter' } };
const DEAD_LETTER_AT_ONCE = { retry: { ...DEAD_LETTER.retry, maxAttempts: 1 } };
const numbered = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix}${index}`);

export async function stage(ledger: Ledger) {
  const broker = await testBroker();
  const backupDir = join(await temporaryFolder(), 'backup');
  const nameServer = broker.address;
  const refused = new Set<string>();
  const handler = idempotent(async ({ body }, { transaction }) => {
    if (refused.has(body.toString())) throw new Error('refused');
    await ledger.write(transaction, body.toString());
  }, ledger.store);

  /** Each step has clients of its own, so that none outlives a log. */
  const withAdmin = async (work) => {
    await using admin = new Admin({ nameServer });
    return await work(admin);
  };
  const progress = async (admin) => (await admin.describeGroup(group)).topics.find((t) => t.topic === topic);
  const drained = () => withAdmin((admin) => expect.poll(async () => (await progress(admin)).lag).toBe(0));
  const start = async (options = {}, wrapped = handler) => {
    const consumer = new PushConsumer({ nameServer, group, topic, onNotice() {}, ...options });
    onTestFinished(() => consumer.close());
    await consumer.start(wrapped);
    return consumer;
  };
  const lane = { group, topic, key: 'a' };
  const skip = (deadLetter: boolean) =>
    withAdmin(async (admin) => {
      const { head } = await admin.explainKey(lane);
      await admin.skipKey({ ...lane, position: head.position, deadLetter });
    });
  const parkedError = () =>
    withAdmin(async (admin) => {
      await expect.poll(() => admin.explainKey(lane)).toMatchObject({ state: 'parked' });
      return (await admin.explainKey(lane)).lastError;
    });
  return {
    retry: () => withAdmin((admin) => admin.retryKey(lane)),
    refused,
    handler,
    start,
    drained,
    async send(bodies: string[], options = {}) {
      await using producer = new Producer({ nameServer });
      await Promise.all(bodies.map((body) => producer.send({ topic, key: 'a', body, ...options })));
    },
    async drain(options = {}, wrapped = handler) {
      await using _ = await start(options, wrapped);
      await drained();
    },
    released: (count: number) =>
      withAdmin((admin) =>
        expect.poll(async () => (await admin.listTopics()).find((t) => t.name === topic).stored).toBe(count),
      ),
    deadLetters: () => withAdmin(async (admin) => (await admin.describeGroup(group)).deadLetters),
    redrive: () => withAdmin((admin) => admin.redriveDeadLetters({ group })),
    replay: () => withAdmin((admin) => admin.replayKey({ group, topic, key: 'a', from: 'first' })),
    skip,
    parkedError,
    skipOnceParked: (deadLetter: boolean) => parkedError().then(() => skip(deadLetter)),
    reset: () => withAdmin((admin) => admin.resetGroup({ group, topic, to: 'first' })),
    async backUp() {
      await broker.close();
      await cp(broker.dataDir, backupDir, { recursive: true });
      await broker.restart();
    },
    async putBack(how: string) {
      await broker.close();
      await rm(broker.dataDir, { recursive: true });
      if (how === 'restore') await restoreDataFolder(backupDir, broker.dataDir);
      else await cp(backupDir, broker.dataDir, { recursive: true });
      await broker.restart();
    },
  };
}

export function testOperatorSteps(newLedger: (options?) => Ledger): void {
  test.for(['copy', 'restore'])(
    'new messages are applied after one backup is put back twice (%s)',
    async (how) => {
      const ledger = newLedger();
      const { send, drain, backUp, putBack } = await stage(ledger);
      const batches = [['kept'], numbered('a', 50), numbered('b', 10), numbered('c', 10)];
      await send(batches[0]);
      await backUp();
      for (const [index, bodies] of batches.slice(1).entries()) {
        if (index > 0) await putBack(how);
        await send(bodies);
        await drain();
      }
      expect(await ledger.read()).toEqual(batches.flat());
    },
  );

  test.for(['key', 'queue'])('by %s, a replay of a key applies only what a reset would', async (ordering) => {
    const ledger = newLedger();
    const { refused, send, start, drained, replay, redrive, skipOnceParked } = await stage(ledger);
    await start({ ordering, retry: { maxAttempts: 1 } });
    refused.add('skipped').add('kept').add('last');
    await send(['first', 'skipped', 'kept', 'next', 'last']);
    for (const deadLetter of [false, true, true]) await skipOnceParked(deadLetter);
    refused.clear();
    expect(await replay()).toEqual({ count: 5 });
    await drained();
    expect(await ledger.read()).toEqual(['first', 'next', 'last']);
    await send(['later']);
    for (const step of [redrive, replay]) await step().then(drained);
    expect(await ledger.read()).toEqual(['first', 'next', 'last', 'later', 'kept']);
  });

  test('a message that is skipped into the dead letters, replayed by a reset and redriven is applied once', async () => {
    const ledger = newLedger();
    const { refused, send, start, drained, reset, redrive, skipOnceParked } = await stage(ledger);
    await start({ retry: { maxAttempts: 1 } });
    refused.add('kept');
    await send(['kept']);
    await skipOnceParked(true);
    refused.clear();
    for (const step of [reset, () => send(['next']), redrive]) await step().then(drained);
    expect(await ledger.read()).toEqual(['kept', 'next']);
  });

  test.for(['key', 'queue'])(
    'by %s, a message that is skipped untried, applied by a reset and redriven fails by name',
    async (ordering) => {
      const ledger = newLedger();
      const { send, start, drain, skip, reset, redrive, retry, parkedError } = await stage(ledger);
      await send(['first']);
      await drain({ ordering });
      await send(['kept', 'next']);
      await skip(true);
      await reset();
      await drain({ ordering });
      await redrive();
      await start({ ordering, retry: { maxAttempts: 1 } });
      expect(await parkedError()).toContain('has no receipt');
      await retry();
      expect(await parkedError()).toContain('has no receipt');
      expect(await ledger.read()).toEqual(['first', 'kept', 'next']);
    },
  );

  test("onMissingReceipt: 'apply' applies a message that was skipped untried, once", async () => {
    const ledger = newLedger({ onMissingReceipt: 'apply' });
    const { send, drain, skip, reset, redrive } = await stage(ledger);
    await send(['first']);
    await drain();
    await send(['kept', 'next']);
    await skip(true);
    await drain();
    for (const step of [reset, redrive, reset]) await step().then(() => drain(DEAD_LETTER_AT_ONCE));
    expect(await ledger.read()).toEqual(['first', 'next', 'kept']);
    expect(() => newLedger({ onMissingReceipt: 'drop' })).toThrow('onMissingReceipt must be');
  });

  test('a delayed message and a dead letter that a backup holds are applied once', async () => {
    const ledger = newLedger();
    const { refused, send, drain, backUp, putBack, redrive, released } = await stage(ledger);
    refused.add('dead');
    await send(['dead', 'plain']);
    await drain(DEAD_LETTER);
    refused.clear();
    await send(['delayed'], { delayMs: 400 });
    await backUp();
    for (const isRestored of [false, true]) {
      if (isRestored) await putBack('restore');
      await released(3);
      await redrive();
      await drain();
    }
    expect(await ledger.read()).toEqual(['plain', 'delayed', 'dead']);
  });

  test.for(['key', 'queue'])(
    'by %s, a message that commits as its time runs out is not applied again by a redrive',
    async (ordering) => {
      const ledger = newLedger();
      const { handler, send, drain, redrive, deadLetters } = await stage(ledger);
      await send(['slow', 'next']);
      const options = {
        ordering,
        handlerTimeoutMs: 400,
        retry: { maxAttempts: 1, onExhausted: 'dead-letter' },
      };
      await drain(options, async (message, context) => {
        // The store never hears of the timeout, as when that comes during its commit.
        await handler(message, { ...context, signal: new AbortController().signal });
        if (message.body.toString() === 'slow') await expect.poll(() => context.signal.aborted).toBe(true);
      });
      expect(await deadLetters()).toBeGreaterThan(0);
      await redrive();
      await drain({ ordering });
      expect(await ledger.read()).toEqual(['slow', 'next']);
    },
  );

  test('a message is applied when a restore undoes its dead letter', async () => {
    const ledger = newLedger();
    const { refused, send, drain, backUp, putBack } = await stage(ledger);
    await send(['dead', 'next']);
    await backUp();
    refused.add('dead');
    await drain(DEAD_LETTER);
    refused.clear();
    await putBack('restore');
    await drain(DEAD_LETTER);
    expect(await ledger.read()).toEqual(['next', 'dead']);
  });

  test('a dead letter that is both replayed and redriven is applied once', async () => {
    const ledger = newLedger();
    const { refused, send, drain, reset, redrive } = await stage(ledger);
    refused.add('dead');
    await send(['dead', 'next']);
    await drain(DEAD_LETTER);
    refused.clear();
    await redrive();
    await reset();
    await drain(DEAD_LETTER);
    expect(await ledger.read()).toEqual(['next', 'dead']);
  });
}
