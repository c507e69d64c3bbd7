import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { CALL_CODES } from '../../../src/protocol/remoting/calls.ts';
import { RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { gate, interleaved, named, someKeys, whenAborted } from '../../support/ledger.ts';
import { replyTo, requestOf } from '../../support/proxy.ts';
import { group, ORDERINGS, stage, topic } from '../../support/stage.ts';

const CALLS = {
  key: { renew: CALL_CODES.settleLanes, fail: CALL_CODES.settleLanes, read: RequestCode.fetchLanes },
  queue: { renew: CALL_CODES.lockQueues, fail: CALL_CODES.failQueue, read: RequestCode.pull },
};

describe.each(ORDERINGS)('ordering by %s', (ordering) => {
  const { renew, fail, read } = CALLS[ordering];

  test('cut connections and a restart of the broker repeat nothing', async () => {
    const { proxy, ledger, send, consume, restartBroker, expectDone } = await stage();
    const names = interleaved(someKeys(20), 1, 30);
    await send(names);
    for (const member of ['first', 'second']) {
      await consume(member, { ordering, concurrency: 4, leaseMs: 30_000 }, () => sleep(2));
    }
    for (let step = 1; step <= 8; step++) {
      await expect.poll(() => ledger.done.length, { interval: 2 }).toBeGreaterThan(50 * step);
      if (step === 4) await restartBroker();
      else proxy.cut();
    }
    await expectDone(names);
  });

  test('a failure whose answer is lost is counted once', async () => {
    const { proxy, ledger, send, consume, expectDone } = await stage({ queues: 1 });
    const answerToFailure = (passage) => replyTo(fail)(passage) && passage.request.body.includes('declined');
    const lost = proxy.next(answerToFailure, 'cut');
    await send(['A1', 'A2']);
    await consume('only', { ordering }, (name, { attempt }) => {
      if (name === 'A1' && attempt < 3) throw new Error('declined');
    });
    await lost;
    await expectDone(['A1', 'A2']);
    expect(ledger.attemptsAt('A1')).toEqual([1, 2, 3]);
  });

  test('without renewals the handler is interrupted, and goes on when they return', async () => {
    const { proxy, admin, ledger, notices, errors, send, consume, expectDone } = await stage({ queues: 1 });
    const memberIds = async () => (await admin.describeGroup(group)).members.map(({ id }) => id);
    await send(named('A', 1, 3));
    await consume('only', { ordering, leaseMs: 1500 }, (_name, _message, { signal }) =>
      ledger.attempts.length === 1 ? whenAborted(signal) : undefined,
    );
    await expect.poll(() => ledger.started()).toEqual(['A1']);
    const idsBefore = await memberIds();

    // The broker still hears the renewals, so the member is the only one to doubt its lease.
    const restore = proxy.swallow((passage) => replyTo(renew)(passage) || replyTo(read)(passage));
    await expect.poll(() => errors.map(({ code }) => code)).toContain('LEASE_LOST');
    await sleep(200);
    expect(ledger.started()).toEqual(['A1']);

    restore();
    await expectDone(named('A', 1, 3));
    expect([ledger.attemptsAt('A1'), notices]).toEqual([[1, 1], []]);
    expect(await memberIds()).toEqual(idsBefore);
  });

  test('a member that joins again does not overlap its own earlier handler', async () => {
    const { proxy, admin, ledger, send, consume, gate } = await stage({ queues: 2 });
    const memberIds = async () => (await admin.describeGroup(group)).members.map(({ id }) => id);
    const deaf = gate();
    await send(['A1', 'A2']);
    await consume('only', { ordering, leaseMs: 800 }, (name) => name === 'A1' && deaf.opened);
    await expect.poll(() => ledger.started()).toEqual(['A1']);
    const restore = proxy.swallow((passage) => requestOf(renew)(passage) || requestOf(read)(passage));
    await expect.poll(memberIds).toEqual([]);
    restore();

    await send(['B1']);
    await expect.poll(() => ledger.done).toEqual(['B1']);
    await sleep(200);
    deaf.open();
    await expect.poll(() => ledger.done).toEqual(['B1', 'A1', 'A1', 'A2']);
    expect(ledger.overlaps).toEqual([]);
  });

  test('handlers that never yield do not cost the lease', async () => {
    const { errors, send, consume, expectDone } = await stage({ queues: 1 });
    // After these quick ones, the consumer fetches more slow ones at once than it can handle within a lease.
    const [quick, slow] = [named('W', 1, 224), interleaved(someKeys(256), 1, 1)];
    const cell = new Int32Array(new SharedArrayBuffer(4));
    const work = (name) => name.startsWith('W') || Atomics.wait(cell, 0, 0, 10);
    await send([...quick, ...slow]);
    await consume('only', { ordering, leaseMs: 2500, concurrency: 256 }, work);
    await expectDone([...quick, ...slow]);
    expect(errors).toEqual([]);
  });

  test('close ends although the broker is gone, and says what may come again', async () => {
    const { ledger, errors, send, consume, gate, stopBroker } = await stage({ queues: 1 });
    const held = gate();
    await send(['A1']);
    const consumer = await consume('only', { ordering, leaseMs: 2000 }, () => held.opened);
    await expect.poll(() => ledger.started()).toEqual(['A1']);
    await stopBroker();
    held.open();
    await consumer.close();
    expect(errors.map(({ code }) => code)).toContain('OUTCOME_UNKNOWN');
  });
});

describe('a delivery that is lost on its way', () => {
  const delivery = (passage) => replyTo(RequestCode.fetchLanes)(passage) && passage.frame.body.length > 0;

  test('comes again under the same lease, and is not a failure', async () => {
    const { proxy, ledger, errors, send, consume, expectDone } = await stage({ queues: 1 });
    await consume('only', { leaseMs: 2000, retry: { maxAttempts: 1 } });
    await Promise.all([proxy.next(delivery, 'swallow'), send(['A1', 'A2'])]);
    await expectDone(['A1', 'A2']);
    expect(ledger.attemptsAt('A1')).toEqual([1]);
    expect(errors.map(({ code }) => code)).not.toContain('LEASE_LOST');
  });

  test('goes to another member if its own has paused since', async () => {
    const { proxy, send, consume, expectDone } = await stage({ queues: 1 });
    const paused = await consume('paused', { leaseMs: 2000 });
    await Promise.all([proxy.next(delivery, 'swallow'), send(['A1'])]);
    paused.pause();
    await consume('other');
    await expectDone(['A1']);
  });
});

test('by queue, a skip repeats nothing that the holder finished before it heard', async () => {
  const { proxy, admin, ledger, send, consume, expectDone } = await stage({ queues: 1 });
  const [first] = await send(['A1', 'A2']);
  const retrying = gate();
  await consume('only', { ordering: 'queue', leaseMs: 30_000 }, async (name, { attempt }) => {
    if (name === 'A1' && attempt === 1) throw new Error('declined');
    await retrying.opened;
  });
  await expect.poll(() => ledger.attemptsAt('A1')).toEqual([1, 2]);

  proxy.intercept(({ frame }) => (frame.code === RequestCode.membersChanged ? 'swallow' : 'pass'));
  await admin.skipKey({ group, topic, key: 'A', position: first.position });
  retrying.open();
  await expectDone(['A1', 'A2']);
  expect(ledger.started('A')).toEqual(['A1', 'A1', 'A2']);
});

test('by queue, a holder follows an offset that retention moves on just after its grant', async () => {
  const { proxy, ledger, send, consume } = await stage({ queues: 1 });
  await send(['A1']);
  const earlier = await consume('earlier', { ordering: 'queue' });
  await expect.poll(() => ledger.done).toEqual(['A1']);
  await earlier.close();
  await send(['A2']);

  let isFirstGrant = true;
  proxy.intercept((passage) => {
    const { frame, request } = passage;
    if (isFirstGrant && replyTo(CALL_CODES.lockQueues)(passage) && frame.body.includes('"offset":1')) {
      isFirstGrant = false;
      return { ...frame, body: Buffer.from(frame.body.toString().replace('"offset":1', '"offset":0')) };
    }
    if (!replyTo(RequestCode.pull)(passage) || request.fields.queueOffset !== '0') return 'pass';
    const fields = { ...frame.fields, nextBeginOffset: '1', minOffset: '2' };
    return { ...frame, code: ResponseCode.offsetMoved, fields, body: Buffer.alloc(0) };
  });
  await consume('later', { ordering: 'queue' });
  await expect.poll(() => ledger.done).toEqual(['A1', 'A2']);
  expect(isFirstGrant).toBe(false);
});
