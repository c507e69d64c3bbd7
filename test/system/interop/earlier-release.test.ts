// Brokers are upgraded before the applications that use them, and now and then put back.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import type * as Library from '../../../src/index.ts';
import { FORMAT_VERSION } from '../../../src/model/format.ts';
import { testBroker } from '../../support/broker.ts';
import { Child } from '../../support/child.ts';
import { clientsOf } from '../../support/clients.ts';
import { byKey, interleaved, Ledger } from '../../support/ledger.ts';
import { builtRelease, EARLIER_RELEASE } from './support/release.ts';

const KEYS = ['A', 'B', 'C', 'D', 'E'];
const ORDERINGS = ['key', 'queue'] as const;
const [topic, group] = ['orders', 'billing'];

let dist: string;
let old: typeof Library;
beforeAll(async () => {
  dist = await builtRelease(EARLIER_RELEASE);
  old = await import(pathToFileURL(join(dist, 'index.js')).href);
});

/** Today's broker, and the earlier release's clients. */
async function stage() {
  const broker = await testBroker();
  const nameServer = broker.address;
  const admin = new old.Admin({ nameServer });
  const producer = new old.Producer({ nameServer });
  onTestFinished(() => admin.close());
  onTestFinished(() => producer.close());
  return {
    broker,
    admin,
    producer,
    send: (names: string[], tag = 'paid') =>
      Promise.all(names.map((body) => producer.send({ topic, key: body[0], body, tag }))),
    async consume(options: Partial<Library.PushConsumerOptions>, handler: Library.Handler) {
      const consumer = new old.PushConsumer({
        nameServer,
        topic,
        group,
        onError() {},
        onNotice() {},
        ...options,
      });
      onTestFinished(() => consumer.close());
      await consumer.start(handler);
      return consumer;
    },
    drained: () => expect.poll(async () => (await admin.describeGroup(group)).topics[0]!.lag).toBe(0),
  };
}

test.for(ORDERINGS)(
  'by %s, its clients keep order through a resize, a new member and a restart',
  async (ordering) => {
    const { broker, admin, send, consume, drained } = await stage();
    const ledger = new Ledger();
    await admin.createTopic(topic, { queues: 2 });
    await send(interleaved(KEYS, 1, 20));
    await send(['A99'], 'noise');
    await admin.resizeTopic(topic, 5);
    await send(interleaved(KEYS, 21, 40));
    const first = await consume({ ordering, tags: 'paid' }, ledger.handler('old'));
    await drained();

    await clientsOf(broker.address).consume({ topic, group, ordering, tags: 'paid' }, ledger.handler('new'));
    await send(interleaved(KEYS, 41, 60));
    await drained();
    await broker.restart();
    await send(interleaved(KEYS, 61, 80));
    await drained();
    await first.close();

    expect(byKey(ledger.done)).toEqual(byKey(interleaved(KEYS, 1, 80)));
    expect(ledger.overlaps).toEqual([]);
    expect((await admin.describeGroup(group)).topics).toMatchObject([{ ordering, filtered: 1 }]);
  },
);

test.for(ORDERINGS)('by %s, its admin explains, skips and retries a parked key', async (ordering) => {
  const { admin, send, consume } = await stage();
  const ledger = new Ledger();
  const lane = { group, topic, key: 'A' };
  const parkedAt = async (preview: string) => {
    const parked = { state: 'parked', lastError: 'No such account', head: { preview } };
    await expect.poll(() => admin.explainKey(lane)).toMatchObject(parked);
    return (await admin.explainKey(lane)).head!.position;
  };
  await send(['A1', 'A2', 'A3', 'A4']);
  const handler = ledger.handler('old', (name) => {
    if (name === 'A2' || (name === 'A3' && ledger.attemptsAt(name).length === 1))
      throw new Error('No such account');
  });
  await consume({ ordering, retry: { maxAttempts: 1 } }, handler);

  const position = await parkedAt('A2');
  expect(await admin.listKeys({ group, topic })).toMatchObject([{ state: 'parked' }]);
  expect(await admin.skipKey({ ...lane, position })).toEqual({ skipped: true });
  await parkedAt('A3');
  expect(await admin.retryKey(lane)).toEqual({ retried: true });
  await expect.poll(() => ledger.done).toEqual(['A1', 'A3', 'A4']);
});

test.for(ORDERINGS)(
  'by %s, its idempotent consumer applies a redriven and a delayed message, and no replay',
  async (ordering) => {
    const { admin, producer, send, consume, drained } = await stage();
    const applied: string[] = [];
    const ledger = new Ledger();
    const apply = old.idempotent(({ body }) => {
      const name = body.toString();
      if (name === 'A9' || (name === 'A1' && ledger.attemptsAt(name).length === 1))
        throw new Error('Declined');
      applied.push(name);
    }, new old.MemoryIdempotenceStore());
    const retry = { maxAttempts: 1, onExhausted: 'dead-letter' } as const;
    await consume(
      { ordering, retry },
      ledger.handler('old', (_, ...call) => apply(...call)),
    );
    await send(['A1', 'A2']);
    await drained();
    expect(await admin.listDeadLetters({ group })).toMatchObject({
      total: 1,
      deadLetters: [{ preview: 'A1', lastError: 'Declined' }],
    });
    expect(await admin.redriveDeadLetters({ group })).toEqual({ count: 1 });
    await producer.send({ topic, key: 'A', body: 'A3', delayMs: 50 });
    await expect.poll(() => ledger.done).toEqual(['A2', 'A1', 'A3']);

    await admin.resetGroup({ group, topic, to: new Date(0) });
    await send(['A9']);
    await drained();
    expect(ledger.done.slice(3)).toEqual(['A1', 'A2', 'A1', 'A3']);
    expect(applied).toEqual(['A2', 'A1', 'A3']);
    expect(await admin.purgeDeadLetters({ group })).toEqual({ count: 1 });
  },
);

test('its pull consumer reads and commits, and its admin finds, lists and deletes', async () => {
  const { broker, admin, producer } = await stage();
  await admin.createTopic(topic, { queues: 1 });
  await admin.configureTopic(topic, { keyProperty: 'KEYS' });
  const sent = { topic, key: 'A', tag: 'paid', properties: { region: 'eu' }, body: Buffer.from('A1') };
  const { id, position } = await producer.send(sent);

  await using consumer = new old.PullConsumer({ nameServer: broker.address, group });
  const [queue] = await consumer.queues(topic);
  const { messages, nextOffset } = await consumer.pull(queue!, 0);
  expect(messages).toMatchObject([{ ...sent, id, position }]);
  await consumer.commit(queue!, nextOffset);
  expect(await consumer.committed(queue!)).toBe(1);

  expect(await admin.findMessages({ topic, key: 'A' })).toMatchObject([{ id, body: sent.body }]);
  expect(await admin.findMessages({ topic, id })).toMatchObject([{ id, body: sent.body }]);
  expect(await admin.describeTopic(topic)).toMatchObject({ keyProperty: 'KEYS', groups: [group] });
  expect(await admin.listTopics()).toMatchObject([{ name: topic, messages: 1 }]);
  expect(await admin.listGroups()).toMatchObject([{ name: group, lag: 0 }]);
  expect(await admin.listShards()).toMatchObject([{ address: broker.address }]);
  expect(await admin.clusterStatus()).toHaveLength(1);
  await admin.deleteGroup(group);
  await admin.deleteTopic(topic);
  expect([await admin.listGroups(), await admin.listTopics()]).toEqual([[], []]);
});

test('its broker refuses today’s folder, says why, and leaves it as it is', async () => {
  const { broker, send } = await stage();
  await send(['A1']);
  await broker.close();
  const contents = () =>
    readdirSync(broker.dataDir, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile() && entry.name !== 'reserve')
      .map(({ parentPath, name }) => [name, readFileSync(join(parentPath, name), 'hex')]);
  const before = contents();

  const place = ['--data', broker.dataDir, '--port', '0', '--http-port', '0'];
  await using serve = new Child(process.execPath, [join(dist, 'cli/main.js'), 'serve', ...place]);
  await expect(serve.waitForLine(/is ready/)).rejects.toThrow(
    `has format ${FORMAT_VERSION}, and this ordermq reads up to 1: upgrade ordermq`,
  );
  expect(await serve.exited).toBe(1);
  expect(contents()).toEqual(before);
});
