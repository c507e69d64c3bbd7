// Messages that the broker stores again for the Java client: dead letters, retries, redrives and delays.
import { randomBytes, randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, test } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { Admin, Producer, PushConsumer } from '../../../src/index.ts';
import { LIMITS } from '../../../src/model/limits.ts';
import { Commands } from './support/commands.ts';
import { compileJava } from './support/java.ts';
import { CLIENT_VERSIONS, clientClassPath } from './support/maven.ts';

/** With the id, a key of one letter and a tag of three, these fill the properties to their last byte. */
const paddingChars =
  LIMITS.propertiesBytes - `UNIQ_KEY ${'0'.repeat(32)} __SHARDINGKEY A TAGS bad padding `.length;
const full = (spareChars = 0) => ({
  key: 'A',
  tag: 'bad',
  body: 'full',
  properties: { padding: 'x'.repeat(paddingChars - spareChars) },
});

describe.for(CLIENT_VERSIONS)('Java %s', { concurrent: true }, (version) => {
  let broker;
  let admin: Admin;
  let producer: Producer;
  let java: Commands;
  beforeAll(async () => {
    broker = await startBroker({ port: 0, logLevel: 'error' });
    const nameServer = broker.address;
    [admin, producer] = [new Admin({ nameServer }), new Producer({ nameServer })];
    const classPath = await compileJava('returns', await clientClassPath(version));
    java = await Commands.start({ classPath, mainClass: 'Returns', nameServer });
  });
  afterAll(async () => {
    await java?.child.kill();
    await Promise.all([admin?.close(), producer?.close()]);
    await broker?.close();
  });

  async function consume(plan: { group: string; topic: string; namespace?: string; concurrently?: boolean }) {
    const name = randomUUID();
    const attempts = [];
    java.on(name, (attempt) => attempts.push(attempt));
    await java.call('start', { name, ...plan });
    return {
      attempts,
      handled: () => attempts.filter(({ succeeds }) => succeeds),
      recover: () => java.call('recover', { name }),
    };
  }
  const deadCount = (group: string) =>
    admin.listDeadLetters({ group }).then(
      ({ total }) => total,
      () => 0,
    );

  test.for([
    ['without a namespace', 'plain', undefined],
    ['with a namespace', 'spaced', 'staging'],
  ])('each dead letter is redriven to its own queue, %s', async ([, name, namespace], { expect }) => {
    const [topic, group] = Array(2).fill(namespace ? `${namespace}%${name}` : name);
    for (const created of new Set([topic, name])) await admin.createTopic(created, { queues: 4 });
    const selector = (queues, _, queueId) => queues[queueId];
    const sent = await Promise.all(
      [0, 1, 2, 3].map((arg) => producer.send({ topic, tag: 'bad', body: 'paid' }, { selector, arg })),
    );
    const consumer = await consume({ group: name, topic: name, namespace });
    await expect.poll(() => deadCount(group)).toBe(4);
    await consumer.recover();

    expect(await admin.redriveDeadLetters({ group })).toEqual({ count: 4 });
    const ends = (await admin.describeTopic(topic)).queues.map(({ maxOffset }) => maxOffset);
    expect(ends).toEqual([2, 2, 2, 2]);
    await expect
      .poll(() => Object.fromEntries(consumer.handled().map(({ id, queueId }) => [id, queueId])))
      .toEqual(Object.fromEntries(sent.map(({ id, queue }) => [id, queue.queueId])));
  });

  test.for([
    ['orderly', false],
    ['concurrent', true],
  ])(
    '%s, it reads a message with full properties at every step',
    async ([name, concurrently], { expect }) => {
      const [topic, group] = [name, name];
      await admin.createTopic(topic, { queues: 1 });
      await expect(producer.send({ topic, ...full(-1) })).rejects.toMatchObject({
        code: 'MESSAGE_TOO_LARGE',
      });
      const { id } = await producer.send({ topic, ...full() });
      const consumer = await consume({ group, topic, concurrently });
      await expect.poll(() => deadCount(group)).toBe(1);
      const inspector = await consume({ group: `${group}-inspector`, topic: `%DLQ%${group}` });
      await expect.poll(() => inspector.attempts[0]).toMatchObject({ id, paddingChars });

      await consumer.recover();
      await admin.redriveDeadLetters({ group });
      const behind = await producer.send({ topic, key: 'A', body: 'behind' });
      await expect
        .poll(() => new Set(consumer.handled().map((attempt) => attempt.id)))
        .toEqual(new Set([id, behind.id]));
      expect(consumer.attempts.filter((attempt) => attempt.id === id)).toMatchObject(
        [false, false, true].map((succeeds) => ({ topic, paddingChars, succeeds })),
      );
    },
  );

  test('it reads a delayed message with full properties, and those behind it', async ({ expect }) => {
    const [topic, group] = ['delayed', 'delayed'];
    const spareChars = ' TIMER_DELAY_MS 1'.length;
    await admin.createTopic(topic, { queues: 1 });
    const sent = await Promise.all([
      producer.send({ topic, ...full(spareChars), tag: 'new', delayMs: 1 }),
      producer.send({ topic, key: 'A', body: 'behind', delayMs: 1 }),
    ]);
    const consumer = await consume({ group, topic });
    await expect
      .poll(consumer.handled)
      .toMatchObject([{ id: sent[0].id, paddingChars: paddingChars - spareChars }, { id: sent[1].id }]);
  });

  test("it reads our consumer's dead letter of a message with full properties", async ({ expect }) => {
    const [topic, group] = ['ours', 'ours'];
    const sent = await Promise.all(
      [full(), { key: 'A', body: 'behind' }].map((rest) => producer.send({ topic, ...rest })),
    );
    const retry = { maxAttempts: 1, onExhausted: 'dead-letter' } as const;
    await using ours = new PushConsumer({
      nameServer: broker.address,
      group,
      topic,
      retry,
      onError() {},
      onNotice() {},
    });
    await ours.start(() => Promise.reject(new Error('declined')));
    await expect.poll(() => deadCount(group)).toBe(2);

    const inspector = await consume({ group: 'inspector', topic: `%DLQ%${group}` });
    await expect.poll(inspector.handled).toMatchObject([{ id: sent[1].id }]);
    expect(inspector.attempts[0]).toMatchObject({ id: sent[0].id, paddingChars });
    const { deadLetters } = await admin.listDeadLetters({ group });
    expect(deadLetters[0]).toMatchObject({ topic, lastError: expect.stringContaining('declined') });
  });

  test('it can give up on the largest body, which grows when it is compressed', async ({ expect }) => {
    const [topic, group] = ['largest', 'largest'];
    await producer.send({ topic, key: 'A', tag: 'bad', body: randomBytes(LIMITS.bodyBytes) });
    const consumer = await consume({ group, topic });
    await expect.poll(() => deadCount(group)).toBe(1);
    await consumer.recover();
    await admin.redriveDeadLetters({ group });
    await expect.poll(consumer.handled).toMatchObject([{ bodyBytes: LIMITS.bodyBytes }]);
  });

  test('it gets its retry under the longest name that it allows a group', async ({ expect }) => {
    // With 4.9.8 the retry topic's name is then longer than the client can read in a record.
    const [topic, group] = ['long', 'g'.repeat(version === '4.9.8' ? 255 : 120)];
    const { id } = await producer.send({ topic, key: 'A', tag: 'bad', body: 'paid' });
    const consumer = await consume({ group, topic, concurrently: true });
    await expect.poll(() => deadCount(group)).toBe(1);
    expect(consumer.attempts).toMatchObject([
      { id, topic },
      { id, topic },
    ]);
  });
});
