// No client can break these, so each test stands in for a bug: it misuses the core, or damages its state.
import { expect, onTestFinished, test, vi } from 'vitest';
import { startBroker } from '../../src/broker.ts';
import { LaneScanner } from '../../src/core/lanes/lane-scanner.ts';
import { Lanes } from '../../src/core/lanes/lanes.ts';
import { Producers } from '../../src/core/messages/producers.ts';
import { OrderMqError } from '../../src/model/errors.ts';
import { LIMITS } from '../../src/model/limits.ts';
import { CALL_CODES } from '../../src/protocol/remoting/calls.ts';
import { RequestCode } from '../../src/protocol/remoting/codes.ts';
import { LogWriter } from '../../src/store/log-writer.ts';
import { temporaryFolder, testBroker } from '../support/broker.ts';
import { clientsOf } from '../support/clients.ts';
import { encodeDrafts } from '../support/drafts.ts';
import { rawClient } from '../support/raw-client.ts';
import { RETRY } from './rig.ts';
import { Broker, KeyConsumer } from './stories/cast.ts';

const BUGS: Record<string, (broker: Broker, ann: KeyConsumer) => unknown> = {
  'a lane has one holder'({ subscription: { lanes } }, ann) {
    ann.fetches();
    lanes.scheduler.ready.add(lanes.table.get('a')!);
    ann.fetches();
  },
  'a run rises, and has no finished message'(broker, ann) {
    ann.fetches();
    ann.acks('a1');
    broker.subscription.lanes.table.get('a')!.learn(broker.messageNamed('a1'));
    ann.fetches();
  },
  'only a member is granted lanes'({ subscription }, ann) {
    const member = ann.renews();
    subscription.roster.remove(member);
    subscription.lanes.grant(member, { maxMessages: 1, maxBytes: 1, maxRun: 1 }, 1);
  },
  'the cursor does not go back'({ subscription, log }) {
    subscription.lanes.scanner.advance({ from: 0, next: 99, entries: log.messages.toReversed() });
  },
  'a committed offset does not go back'({ subscription }) {
    subscription.commitOffset(0, 2);
    subscription.setOffsets([[0, 1]]);
  },
  'a queue has one holder'({ subscription: { locks } }) {
    vi.spyOn(locks, 'on').mockReturnValue({ holder: 'bob' } as never);
    locks.acquire('ann', 0, 1000);
  },
  'a message is stored at the position that it names'({ state, log }) {
    const drafts = { bytes: Buffer.alloc(0), starts: [] };
    vi.spyOn(drafts.starts, 'map').mockImplementation(() => [log.appendState({})]);
    state.writer.sendDrafts(state.topics.get('orders'), drafts as never);
  },
};

test.each(Object.keys(BUGS))('the log is aborted unless %s', (invariant) => {
  const broker = new Broker();
  const ann = new KeyConsumer(broker, 'ann');
  broker.stores('a1', 'a2');
  expect(() => BUGS[invariant](broker, ann)).toThrow(invariant);
  expect(broker.log.abortedBy?.message).toContain(invariant);
});

const topic = 'orders';
const member = { group: 'billing', topic, member: 'ann' };

/** A whole broker with one message, which came as the batch 1. */
async function running() {
  onTestFinished(() => void vi.restoreAllMocks());
  const dataDir = await temporaryFolder();
  const broker = await startBroker({ port: 0, logLevel: 'silent', dataDir });
  onTestFinished(() => broker.close());
  const { ask } = rawClient(broker.address);
  await ask(CALL_CODES.createTopic, {}, { topic, queues: 1 });
  await ask(CALL_CODES.openProducer, {}, { producerId: 'p', epoch: 1 });
  const send = (sequence: number, body: string) =>
    ask(
      RequestCode.sendSequenced,
      { topic, producerId: 'p', epoch: 1, sequence, confirmed: 0, queueCount: 1 },
      encodeDrafts(topic, [{ queueId: 0, routedByKey: true, bornAtMs: 1, body, properties: '' }]),
    );
  expect((await send(1, 'first')).remark).toBeUndefined();
  return {
    send,
    join: (leaseMs: number) =>
      ask(
        CALL_CODES.joinGroup,
        {},
        { ...member, ordering: 'key', tags: '*', from: 'first', leaseMs, retry: RETRY },
      ),
    fetch: () =>
      ask(
        RequestCode.fetchLanes,
        {},
        { ...member, fetchId: 1, receivedEpoch: 0, maxMessages: 9, maxBytes: 999, maxRun: 9, waitMs: 9000 },
      ),
    expectStopped: async (invariant: string) =>
      expect(await broker.closed).toMatchObject({
        code: 'BROKER_ERROR',
        message: expect.stringContaining(invariant),
      }),
    async bodiesAfterRestart() {
      vi.restoreAllMocks();
      const { producer, consume } = clientsOf((await testBroker({ dataDir })).address);
      await producer.send({ topic, body: 'last' });
      const { bodies } = await consume({ topic, group: 'audit', from: 'first' });
      await expect.poll(() => bodies).toContain('last');
      return bodies;
    },
  };
}

test('in a request, it stops the broker: no answer is given, and nothing of the request is stored', async () => {
  const { send, expectStopped, bodiesAfterRestart } = await running();
  vi.spyOn(Producers.prototype, 'checkIsNext').mockReturnValue();

  // Its message is in the open batch by the time that the gap is noticed.
  await expect(send(3, 'overtaking')).rejects.toThrow('The connection was closed');
  await expectStopped("a stored batch is its producer's next");
  expect(await bodiesAfterRestart()).toEqual(['first', 'last']);
});

test('in a job, which catches its errors, it stops the broker too', async () => {
  const { join, fetch, expectStopped } = await running();
  const { advance } = LaneScanner.prototype;
  vi.spyOn(LaneScanner.prototype, 'advance').mockImplementation(function (page) {
    advance.call(this, { ...page, next: 0 });
  });

  await expect(join(LIMITS.leaseMsMax).then(fetch)).rejects.toThrow('The connection was closed');
  await expectStopped('the cursor does not go back');
});

test('when a lease runs out, it stops the broker, and not the process that embeds it', async () => {
  const { join, fetch, expectStopped } = await running();
  vi.spyOn(Lanes.prototype, 'revokeAfter').mockReturnValue();

  await join(Math.max(LIMITS.leaseMsMin, 2000));
  await fetch();
  await expectStopped('a member that leaves holds no lane');
});

test('an aborted log finishes the write that is under way, and never begins the next', async () => {
  const endsOfWrites: (() => void)[] = [];
  const onFailure = vi.fn();
  const log = new LogWriter({
    journal: { synced: 0, append: () => new Promise((resolve) => endsOfWrites.push(resolve)) },
    end: { position: 0, segmentStart: 0, segmentMessages: 0, checkpointPosition: 0 },
    checkpointBytes: 0,
    segmentBytes: 1e9,
    snapshot: () => [],
    roomBytes: () => 1e9,
    onDurable() {},
    onFailure,
  });
  log.appendState({ type: 'whole' });
  const underWay = log.durable();
  await expect.poll(() => endsOfWrites).toHaveLength(1);

  const failure = new OrderMqError('BROKER_ERROR', 'A bug');
  log.appendState({ type: 'half' });
  log.abort(failure);
  expect(onFailure).toHaveBeenCalledWith(failure);
  expect(() => log.appendState({ type: 'later' })).toThrow(failure);

  endsOfWrites[0]();
  await underWay;
  expect(endsOfWrites).toHaveLength(1);
  await expect(log.durable()).rejects.toBe(failure);
  expect(onFailure).toHaveBeenCalledOnce();
});
