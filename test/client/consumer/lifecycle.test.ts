import { once } from 'node:events';
import { describe, expect, onTestFinished, test } from 'vitest';
import { PushConsumer } from '../../../src/index.ts';
import { whenAborted } from '../../support/ledger.ts';
import { failOn, group, ORDERINGS, stage, topic } from '../../support/stage.ts';

test.each([
  [{ group: '' }, 'group name'],
  [{ topic: undefined }, 'topic name'],
  [{ nameServer: 'no such:address' }, 'not an address'],
  [{ ordering: 'strict' }, `ordering must be 'key' or 'queue', not "strict"`],
  [{ from: new Date('never') }, 'from must be'],
  [{ from: 0 }, 'from must be'],
  [{ tags: ['paid'] }, 'tags must be'],
  [{ tags: '||' }, 'names no tag'],
  [{ concurrency: 0 }, 'concurrency must be'],
  [{ leaseMs: 99 }, 'leaseMs must be'],
  [{ handlerTimeoutMs: 2 ** 31 }, 'handlerTimeoutMs must be'],
  [{ retry: 3 }, 'retry takes an object'],
  [{ retry: { maxAttempts: 0 } }, 'retry.maxAttempts must be'],
  [{ retry: { delayMs: 'soon' } }, 'retry.delayMs must be'],
  [{ retry: { onExhausted: 'drop' } }, 'retry.onExhausted must be'],
  [{ clientId: 'a\nb' }, 'clientId must be'],
  [{ onError: true }, 'onError must be'],
])('the options %j are refused', (options, problem) => {
  expect(() => new PushConsumer({ nameServer: '127.0.0.1:1', group, topic, ...options })).toThrow(
    expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(problem) }),
  );
});

describe('start', () => {
  test('needs a handler, works once, and not after close', async () => {
    const consumer = (await stage()).consumer();
    await expect(consumer.start()).rejects.toMatchObject({ code: 'INVALID_ARGUMENT' });
    await consumer.start(() => {});
    await expect(consumer.start(() => {})).rejects.toMatchObject({ code: 'CONFLICT' });
    await Promise.all([consumer.close(), consumer[Symbol.asyncDispose]()]);
    await expect(consumer.start(() => {})).rejects.toMatchObject({ code: 'CLOSED' });
  });

  test('waits for a broker that is on its way', async () => {
    const { send, consume, stopBroker, restartBroker, expectDone } = await stage();
    await send(['A1']);
    await stopBroker();
    await Promise.all([consume('patient'), restartBroker()]);
    await expectDone(['A1']);
  });

  test('ends with the reason when its time is up, its signal aborts, or the consumer is closed', async () => {
    const { consumer, stopBroker } = await stage();
    await stopBroker();
    await expect(consumer({ startTimeoutMs: 200 }).start(() => {})).rejects.toMatchObject({
      retryable: true,
    });
    await expect(consumer().start(() => {}, { signal: AbortSignal.timeout(50) })).rejects.toMatchObject({
      code: 'ABORTED',
    });
    const closed = consumer();
    const starting = closed.start(() => {});
    await Promise.all([closed.close(), expect(starting).rejects.toMatchObject({ code: 'CLOSED' })]);
  });
});

test.each(ORDERINGS)('by %s, an aborted close interrupts the handler without a failure', async (ordering) => {
  const { ledger, send, consume, expectDone } = await stage();
  await send(['A1']);
  const first = await consume('first', { ordering }, (_name, _message, { signal }) => whenAborted(signal));
  await expect.poll(() => ledger.started()).toEqual(['A1']);
  await expect(first.close({ signal: AbortSignal.timeout(20) })).rejects.toMatchObject({ code: 'ABORTED' });
  await first.close();

  await consume('second', { ordering });
  await expectDone(['A1']);
  expect(ledger.attemptsAt('A1')).toEqual([1, 1]);
});

describe('warnings', () => {
  test('without a listener, a handler that keeps failing warns once', async () => {
    const { ledger, send, consume } = await stage();
    const warnings = [];
    const note = (warning) => warnings.push(warning);
    process.on('warning', note);
    onTestFinished(() => void process.off('warning', note));
    await send(['A1']);
    await consume('only', { onNotice: undefined, retry: { delayMs: 0 } }, failOn('A1'));
    await expect.poll(() => ledger.attempts.length).toBeGreaterThan(5);
    expect(warnings).toMatchObject([
      { name: 'OrderMqWarning', code: 'HANDLER_FAILED', message: expect.stringContaining('A1 was declined') },
    ]);
  });

  test('a listener that rejects does not stop the consumer', async () => {
    const { send, consume, expectDone } = await stage();
    const warned = once(process, 'warning');
    await send(['A1']);
    await consume('only', { onNotice: () => Promise.reject(new Error('oops')) }, (_name, { attempt }) => {
      if (attempt === 1) throw new Error('once');
    });
    await expectDone(['A1']);
    expect(await warned).toMatchObject([{ message: expect.stringContaining('oops') }]);
  });
});

test('an option that a consumer does not know is refused by name', async () => {
  const { consumer, puller } = await stage();
  const refusal = (name) =>
    expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(`"${name}"`) });
  expect(() => consumer({ tag: 'paid' })).toThrow(refusal('tag'));
  expect(() => consumer({ retry: { attempts: 3 } })).toThrow(refusal('attempts'));
  await expect(consumer().start(() => {}, { concurrency: 1 })).rejects.toEqual(refusal('concurrency'));
  expect(() => puller({ topic: 'orders' })).toThrow(refusal('topic'));
  const [queue] = await puller().queues('orders');
  await expect(puller().pull(queue, 0, { tag: 'paid' })).rejects.toEqual(refusal('tag'));
});
