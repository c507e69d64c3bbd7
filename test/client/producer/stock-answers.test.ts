// Answers that a real RocketMQ gives only under duress. The proxy makes our broker pass for one.
import { expect, onTestFinished, test, vi } from 'vitest';
import { RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { isBatch, nextTurn, rig, TOPIC } from './rig.ts';
import { numbered } from './stored.ts';

const isSend = ({ request }) => [RequestCode.sendCompact, RequestCode.sendBatch].includes(request.code);

async function stockRig(producerOptions = {}) {
  const parts = await rig(producerOptions);
  await parts.admin('createTopic', { topic: TOPIC });
  parts.proxy.swallow(isBatch);
  parts.proxy.intercept(({ from, frame }) =>
    from === 'client' && frame.code === RequestCode.route
      ? { ...frame, fields: { topic: frame.fields.topic } }
      : 'pass',
  );

  /** Gives the next send this answer. Unless `isStored`, the broker sees a harmless request in its place. */
  const answerNext = (code, remark, isStored) => {
    let asked;
    const stop = parts.proxy.intercept((passage) => {
      if (!isSend(passage)) return 'pass';
      if (passage.from === 'client' && !asked) {
        asked = passage.frame;
        return isStored ? 'pass' : { ...passage.frame, code: RequestCode.clusterInfo };
      }
      if (passage.request !== asked) return 'pass';
      stop();
      return { ...passage.frame, code, remark };
    });
  };
  return { ...parts, answerNext };
}

test('a queue has one batch in flight', async () => {
  const { proxy, send, bodies } = await stockRig();
  const directions = [];
  proxy.intercept((passage) => {
    if (isSend(passage)) directions.push(passage.from);
  });
  await Promise.all(numbered('A', 3000).map((body) => send('A', body)));
  expect(directions).toEqual(['client', 'broker', 'client', 'broker', 'client', 'broker']);
  expect(await bodies()).toEqual({ A: numbered('A', 3000) });
});

test.each([
  [ResponseCode.busy, '[TIMEOUT_CLEAN_QUEUE]broker busy, start flow control for a while'],
  [ResponseCode.systemError, '[PC_SYNCHRONIZED]broker busy, start flow control for a while'],
  [ResponseCode.systemError, 'request queueId[3] is illegal'],
  [ResponseCode.systemError, 'in-sync replicas not enough'],
  [ResponseCode.systemError, 'create mapped file failed, server is busy or broken.'],
  [ResponseCode.unavailable, 'service not available now'],
  [ResponseCode.topicUnknown, 'topic[orders] not exist'],
  [ResponseCode.goAway, ''],
])('code %i "%s" means not stored, and is retried in order', async (code, remark) => {
  const { send, bodies, answerNext } = await stockRig();
  answerNext(code, remark, false);
  const outcomes = await Promise.all(numbered('A', 1500).map((body) => send('A', body)));
  expect(new Set(outcomes)).toEqual(new Set(['stored']));
  expect(await bodies()).toEqual({ A: numbered('A', 1500) });
});

test.each([
  [ResponseCode.flushTimeout, true, 'OUTCOME_UNKNOWN'],
  [ResponseCode.noReplica, true, 'OUTCOME_UNKNOWN'],
  [ResponseCode.replicaTimeout, true, 'OUTCOME_UNKNOWN'],
  [ResponseCode.systemError, true, 'OUTCOME_UNKNOWN'],
  [ResponseCode.noPermission, false, 'ACCESS_DENIED'],
])('code %i is not retried', async (code, isStored, expected) => {
  const { send, bodies, answerNext } = await stockRig();
  answerNext(code, 'a remark', isStored);
  expect([await send('A', 'A1'), await send('A', 'A2')]).toEqual([expected, 'stored']);
  expect(await bodies()).toEqual({ A: isStored ? ['A1', 'A2'] : ['A2'] });
});

test('a refusal that comes as late as a quorum times out is not retried', async () => {
  const { proxy, send, bodies, answerNext } = await stockRig();
  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, 'now');
  onTestFinished(() => clock.mockRestore());
  proxy.intercept((passage) => {
    if (isSend(passage)) clock.mockImplementation(() => now() + 2500);
  });
  answerNext(ResponseCode.systemError, 'in-sync replicas not enough', true);
  expect(await send('A', 'A1')).toBe('OUTCOME_UNKNOWN');
  expect(await bodies()).toEqual({ A: ['A1'] });
});

test('a broker whose timers are off has certainly not stored the message', async () => {
  const { send, answerNext } = await stockRig();
  const remark = 'accurate timer message is not enabled, timerWheelEnable is false';
  answerNext(ResponseCode.systemError, remark, false);
  expect(await send('A', 'A1')).toBe('UNSUPPORTED');
});

test('a lost reply is an unknown outcome, and fails what waited behind it', async () => {
  const { proxy, send, bodies } = await stockRig();
  await send('A', 'A1');
  void proxy.next((passage) => isSend(passage) && passage.from === 'broker', 'cut');
  proxy.stall();
  const inFlight = send('A', 'A2');
  await nextTurn();
  const behind = send('A', 'A3');
  proxy.resume();
  expect([await inFlight, await behind]).toEqual(['OUTCOME_UNKNOWN', 'EARLIER_SEND_FAILED']);
  expect(await send('A', 'A4')).toBe('stored');
  expect(await bodies()).toEqual({ A: ['A1', 'A2', 'A4'] });
});

test('a keyless send that has left for another queue reports what became of it', async () => {
  const { send, bodies, answerNext } = await stockRig();
  await send('A', 'A1');
  answerNext(ResponseCode.noPermission, 'a remark', false);
  const to = (index) => ({ selector: (queues) => queues[index] });
  const outcomes = [send(undefined, 'refused', to(0)), send(undefined, 'left', to(1))];
  expect(await Promise.all(outcomes)).toEqual(['ACCESS_DENIED', 'stored']);
  expect((await bodies())['']).toEqual(['left']);
});

test('a dedupId and a cancellation are refused by name, and hold up only their keys', async () => {
  const { producer, send, bodies } = await stockRig();
  const refusal = { code: 'UNSUPPORTED', message: expect.stringContaining('dedupId and cancelDelayed') };
  const [, , ...outcomes] = await Promise.all([
    expect(producer.send({ topic: TOPIC, key: 'A', dedupId: 'a', body: 'A1' })).rejects.toMatchObject(
      refusal,
    ),
    expect(producer.cancelDelayed({ topic: TOPIC, key: 'C', dedupId: 'c' })).rejects.toMatchObject(refusal),
    send('A', 'A2'),
    send('B', 'B1'),
  ]);
  expect(outcomes).toEqual(['EARLIER_SEND_FAILED', 'stored']);
  expect(await bodies()).toEqual({ B: ['B1'] });
});
