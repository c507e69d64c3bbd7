import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test, vi } from 'vitest';
import { unless } from '../../../src/client/admin/admin-operation.ts';
import { Admin, Producer, PullConsumer } from '../../../src/index.ts';
import { decodeRecords } from '../../../src/protocol/message/record-list.ts';
import { CALL_CODES } from '../../../src/protocol/remoting/calls.ts';
import { RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { decodeDelivery } from '../../../src/protocol/remoting/delivery.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { rawClient } from '../../support/raw-client.ts';
import { seeded } from '../../support/seeded.ts';
import { type Known, requestOf, wrongRequests } from './wrong-requests.ts';

test('wrong requests of every code harm neither the broker, nor its log, nor a bystander', async () => {
  // The broker logs an error for whatever it did not expect.
  const errors: string[] = [];
  const stderr = vi
    .spyOn(process.stderr, 'write')
    .mockImplementation((line) => errors.push(String(line)) > 0);
  onTestFinished(() => stderr.mockRestore());
  const succeeded = new Set<string>();

  const property = fc.asyncProperty(wrongRequests, async (steps) => {
    const folder = await temporaryFolder();
    const broker = await testBroker({
      dataDir: join(folder, 'a', 'data'),
      flush: 'async',
      segmentBytes: 16_384,
    });
    const { ask } = rawClient(broker.address);
    const known = await prepare(broker.address, ask);
    for (const step of steps) {
      const request = requestOf(step, known);
      const response = await ask(...request);
      expect(errors, `after ${JSON.stringify(request)}`).toEqual([]);
      if (response.code !== ResponseCode.success) continue;
      succeeded.add(step.name);
      learn(known, step.name, response);
    }

    // Automatic splits and due timers could change what is compared, so only what a replay must give is.
    const before = await survey(broker.address);
    await broker.restart();
    const after = await survey(broker.address);
    await broker.close();
    expect(errors).toEqual([]);
    expect(after.topics).toEqual(expect.arrayContaining(before.topics));
    expect(after.messages).toEqual(expect.arrayContaining(before.messages));
    expect(after.messages.filter((line) => line.startsWith('bystander'))).toHaveLength(3);
    for (const path of await readdir(folder, { recursive: true }))
      expect(path).not.toMatch(/escape|xxx|%|订|界/);
  });
  await fc.assert(property, seeded(8));
  // Otherwise the requests would be too wrong to test anything but the first check.
  expect(succeeded.size).toBeGreaterThan(50);
}, 600_000);

async function prepare(nameServer, ask): Promise<Known> {
  await using producer = new Producer({ nameServer });
  const sends = ['bystander', 't'].flatMap((topic) =>
    ['k', 'k', undefined].map((key) => producer.send({ topic, key, body: 'body' })),
  );
  const { position } = (await Promise.all(sends))[3];
  const retry = { maxAttempts: 1, delayMs: 0, maxDelayMs: 0, onExhausted: 'dead-letter' };
  const member = { topic: 't', member: 'm', tags: '*', from: 'first', leaseMs: 600_000, retry };
  await ask(CALL_CODES.joinGroup, {}, { ...member, group: 'g', ordering: 'key' });
  await ask(CALL_CODES.joinGroup, {}, { ...member, group: 'q', ordering: 'queue' });
  await ask(CALL_CODES.openProducer, {}, { producerId: 'p', epoch: 1 });
  return { sequence: 0, queueCount: 4, epoch: 0, lane: 'k', position: Number(position) };
}

function learn(known: Known, name, { body }) {
  if (name === 'sendSequenced') known.sequence++;
  if (name === 'describeTopic') known.queueCount = JSON.parse(body.toString()).queues.length;
  if (name !== 'fetchLanes' || body.length === 0) return;
  const { epoch, runs, records } = decodeDelivery(body);
  Object.assign(known, { epoch, lane: runs[0][0], position: records.at(0).position });
}

/** Describes everything and reads every message, all of which must work. */
async function survey(nameServer) {
  await using admin = new Admin({ nameServer });
  await using reader = new PullConsumer({ nameServer, group: 'survey' });
  const { ask } = rawClient(nameServer);
  for (const { name } of await admin.listGroups()) {
    // A group that has stored nothing goes with its last member, which may be between the two calls.
    const group = await unless('GROUP_NOT_FOUND', admin.describeGroup(name));
    if (!group) expect((await admin.listGroups()).map((listed) => listed.name)).not.toContain(name);
    for (const { queues, lag } of group?.topics ?? []) {
      expect(lag).toBeGreaterThanOrEqual(0);
      for (const { committed, maxOffset } of queues) expect(committed).toBeLessThanOrEqual(maxOffset);
    }
  }
  const topics = (await admin.listTopics()).map(({ name }) => name);
  const messages: string[] = [];
  for (const topic of topics) {
    // As bytes, since a client could not unpack a body that only claims to be compressed.
    for (const { queueId } of (await reader.queues(topic)).slice(0, 8)) {
      const pull = { topic, queueId, consumerGroup: 'survey', queueOffset: 0, sysFlag: 4, maxMsgNums: 999 };
      const { body, fields } = await ask(RequestCode.pull, pull);
      expect(fields.errorCode).toBeUndefined();
      for (const { offset, position } of decodeRecords(body))
        messages.push(`${topic} ${queueId} ${offset} ${position}`);
    }
  }
  return { topics, messages };
}
