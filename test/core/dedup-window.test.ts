import { expect, test } from 'vitest';
import { DedupWindow, digestOf } from '../../src/core/messages/dedup-window.ts';
import { RESTORE_LEAP } from '../../src/model/log.ts';

const TERMS = { name: 'repeats', keepMs: 1000, entriesMax: 100 } as const;

/** A window that has replayed `records`, and leads. The send `n` is stored at the position `n`. */
function rig(records: Iterable<any> = [], nextPosition = 0) {
  const [written, deferred] = [[...records], [] as (() => void)[]];
  const log = {
    nextPosition,
    defer: (append) => deferred.push(append),
    appendState: (record) => written.push(JSON.parse(JSON.stringify(record))),
  };
  let nowMs = 0;
  const context = { log, clock: { steadyMs: () => nowMs }, assert: (holds) => expect(holds).toBe(true) };
  const window = new DedupWindow(context as never, TERMS);
  for (const record of written) window.apply(record);
  const endBatch = () => deferred.splice(0).forEach((append) => append());
  return {
    window,
    written,
    send(count: number) {
      for (; count > 0; count--) {
        const position = log.nextPosition++;
        window.remember(digestOf(position), { position, queueId: 1, offset: position });
      }
      endBatch();
    },
    pass(ms: number) {
      for (const untilMs = nowMs + ms; nowMs < untilMs; nowMs += 10) window.tick();
      endBatch();
    },
    known: () =>
      Array.from({ length: log.nextPosition }, (_, n) => n).filter((n) => window.answerTo(digestOf(n))),
  };
}

test('the first answer comes back whole from a checkpoint, however far the log has come', () => {
  const { window } = rig();
  const answers = [
    { position: 0, offset: 0, queueId: 0, secret: 0 },
    { position: 7, offset: 1, queueId: 2, secret: undefined },
    { position: 1000 * RESTORE_LEAP + 1, offset: 2 ** 47, queueId: 16_383, secret: 2 ** 48 - 2 },
  ];
  answers.forEach((answer, n) => window.remember(digestOf(n), answer));
  const restored = rig(window.snapshot()).window;
  expect([0, 1, 2, 3].map((n) => restored.answerTo(digestOf(n)))).toEqual([...answers, undefined]);
});

test('a batch of sends costs one record, of under 50 bytes for each', () => {
  const { send, written } = rig();
  send(50);
  expect(written).toHaveLength(1);
  expect(JSON.stringify(written[0]).length).toBeLessThan(50 * 50);
});

test('a send is remembered for the whole time, and then forgotten in a replay too', () => {
  const { send, pass, known, written } = rig();
  send(2);
  pass(500);
  send(1);
  pass(490);
  expect(known()).toEqual([0, 1, 2]);
  pass(120);
  expect(known()).toEqual([2]);
  expect(rig(written, 3).known()).toEqual([2]);
  pass(500);
  expect(known()).toEqual([]);

  const recordCount = written.length;
  pass(5000);
  expect(written).toHaveLength(recordCount);
});

test('a new leader counts the time from its own start', () => {
  const first = rig();
  first.send(1);
  first.pass(900);
  const next = rig(first.written, 1);
  next.pass(990);
  expect(next.known()).toEqual([0]);
  next.pass(120);
  expect(next.known()).toEqual([]);
});

test.each([1, 7, 350])('a full window forgets its oldest, as a replay of batches of %i does', (batchSize) => {
  const { send, known, written, window } = rig();
  for (let sent = 0; sent < 350; sent += batchSize) {
    send(batchSize);
    expect(window.size).toBeLessThanOrEqual(TERMS.entriesMax);
  }
  expect(known().slice(-90)).toEqual(Array.from({ length: 90 }, (_, n) => 260 + n));
  expect([...rig(written).window.snapshot()]).toEqual([...window.snapshot()]);
});
