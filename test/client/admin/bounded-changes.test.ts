// A change does no more than its caller was shown, and says truly how much it did.
import { describe, expect, test } from 'vitest';
import { CALL_CODES } from '../../../src/protocol/remoting/calls.ts';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { replyTo, testProxy } from '../../support/proxy.ts';
import { testShards } from './shards.ts';

const [topic, group] = ['orders', 'billing'];

async function stage(nameServer: string) {
  const clients = clientsOf(nameServer);
  const { admin, producer } = clients;
  await admin.createTopic(topic, { queues: 2 });
  const send = (...keys: string[]) =>
    Promise.all(keys.map((key) => producer.send({ topic, key, body: key })));
  const lettersLeft = async () =>
    (await admin.listDeadLetters({ group })).deadLetters.map(({ key }) => key!).sort();
  /** Sends a message for each key, and waits until the group has dead-lettered all. */
  const letDie = async (...keys: string[]) => {
    await send(...keys);
    const retry = { maxAttempts: 1, onExhausted: 'dead-letter' } as const;
    const consumer = await clients.consume({ group, topic, retry }, () => Promise.reject(new Error('no')));
    await expect.poll(lettersLeft).toEqual(expect.arrayContaining(keys));
    await consumer.close();
  };
  return { ...clients, send, letDie, lettersLeft };
}

async function stageBehindProxy() {
  const proxy = await testProxy();
  proxy.target = (await testBroker({ advertise: proxy.address })).address;
  return { proxy, ...(await stage(proxy.address)) };
}

describe.each(['purgeDeadLetters', 'redriveDeadLetters'] as const)('%s', (drain) => {
  test('leaves the letters that died after the list, on every shard', async () => {
    const { admin, letDie, lettersLeft } = await stage((await testShards(['a', 'b'])).nameServer);
    // Even and odd keys go to different shards, so one has no letters yet.
    await letDie('0', '2');
    const { upTo } = await admin.listDeadLetters({ group, limit: 1 });
    await letDie('4', '5');
    expect(await admin[drain]({ group, upTo })).toEqual({ count: 2 });
    expect(await admin[drain]({ group, upTo })).toEqual({ count: 0 });
    expect(await lettersLeft()).toEqual(['4', '5']);
  });

  test('takes none by a mark from before the topic was made again, or by one that is no mark', async () => {
    const { admin, letDie, lettersLeft } = await stage((await testBroker()).address);
    await letDie('old');
    const { upTo } = await admin.listDeadLetters({ group });
    await admin.deleteTopic(`%DLQ%${group}`);
    await letDie('new');
    expect(await admin[drain]({ group, upTo })).toEqual({ count: 0 });
    for (const wrong of ['', null, 299]) {
      await expect(admin[drain]({ group, upTo: wrong })).rejects.toThrow('upTo must be');
    }
    expect(await lettersLeft()).toEqual(['new']);
  });

  test('counts the letters of a step whose reply is lost', async () => {
    const { proxy, admin, letDie } = await stageBehindProxy();
    await letDie('a', 'b', 'c');
    void proxy.next(replyTo(CALL_CODES[drain]), 'cut');
    expect(await admin[drain]({ group })).toEqual({ count: 3 });
  });
});

describe('resetGroup', () => {
  test('sums its counts over the shards, and a dry run changes nothing', async () => {
    const { admin, send, consume, progress } = await stage((await testShards(['a', 'b'])).nameServer);
    await send('0', '1', '2');
    const consumer = await consume({ group, topic });
    await expect.poll(() => progress(group)).toMatchObject({ lag: 0 });
    await consumer.close();
    await send('3', '4');

    const dryRun = (options) => admin.resetGroup({ group, topic, dryRun: true, ...options });
    const soon = new Date(Date.now() + 60_000);
    expect(await dryRun({ to: 'first' })).toEqual({ replayed: 3, skipped: 0 });
    expect(await dryRun({ to: 'last' })).toEqual({ replayed: 0, skipped: 2 });
    expect(await dryRun({ to: soon })).toEqual({ replayed: 0, skipped: 0 });
    expect(await dryRun({ to: soon, skipUnfinished: true })).toEqual({ replayed: 0, skipped: 2 });
    await dryRun({ group: 'new', to: 'first' });
    expect(await admin.listGroups()).toMatchObject([{ name: group, lag: 2 }]);

    const counts = await admin.resetGroup({ group, topic, to: soon, skipUnfinished: true });
    expect(counts).toEqual({ replayed: 0, skipped: 2 });
    expect(await progress(group)).toMatchObject({ lag: 0, skipped: 2 });
  });

  test('counts what it skipped though its reply is lost', async () => {
    const { proxy, admin, send } = await stageBehindProxy();
    await admin.resetGroup({ group, topic, to: 'first' });
    await send('a', 'b');
    void proxy.next(replyTo(CALL_CODES.resetGroup), 'cut');
    expect(await admin.resetGroup({ group, topic, to: 'last' })).toEqual({ replayed: 0, skipped: 2 });
  });
});
