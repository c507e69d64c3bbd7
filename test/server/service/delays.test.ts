import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { KIB } from '../../../src/model/limits.ts';
import { decodeRecords } from '../../../src/protocol/message/record-list.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { stored } from '../../client/producer/stored.ts';
import { named } from '../../support/ledger.ts';
import { rawClient } from '../../support/raw-client.ts';
import { stage, topic } from '../../support/stage.ts';

const SMALL_DISK = { diskLimitBytes: 128 * KIB };
const properties = { padding: 'x'.repeat(8 * KIB) };
/** Sent together, so that they are one batch, which the limit lets in. */
const OVER_THE_LIMIT = named('A', 1, 16);

test('delayed messages that fill the disk are still delivered, which frees it', async () => {
  const { consume, send, expectDone, ledger } = await stage({ queues: 1 }, SMALL_DISK);
  await consume('one');
  await send(OVER_THE_LIMIT, { properties, delayMs: 200 });

  await expectDone(OVER_THE_LIMIT);
  await expect.poll(() => send(['B1'])).toHaveLength(1);
  await expect.poll(() => ledger.done).toContain('B1');
});

test('deleting a topic frees the room of its delayed messages', async () => {
  const { admin, send } = await stage({ queues: 1 }, SMALL_DISK);
  await send(OVER_THE_LIMIT, { properties, delayMs: 86_400_000 });
  await expect(send(['B1'])).rejects.toMatchObject({ code: 'DISK_FULL' });

  await admin.deleteTopic(topic);

  await expect.poll(() => send(['B1'])).toHaveLength(1);
});

test('messages with one due time keep their order, though the sends go on past it', async () => {
  const { consume, send, expectDone } = await stage();
  await consume('one');
  const deliverAt = new Date(Date.now() + 200);
  const names = [];
  while (Date.now() < deliverAt.getTime() + 200) {
    names.push(`A${names.length + 1}`);
    await send(names.slice(-1), { deliverAt });
    await nextTurn();
  }
  await expectDone(names);
});

test('a message whose time has passed is stored at once if nothing due is waiting', async () => {
  const { nameServer, send } = await stage();
  await send(['A3'], { delayMs: 86_400_000 });
  await Promise.all([send(['A1'], { deliverAt: new Date(Date.now() - 1) }), send(['A2'])]);
  expect((await stored(nameServer, topic)).map(({ text }) => text)).toEqual(['A1', 'A2']);
});

test('a waiting message is found by key and by id, with its due time, after a restart too', async () => {
  const { admin, producer, send, restartBroker } = await stage();
  const deliverAt = new Date(Date.now() + 3_600_000);
  await producer.send({ topic: 'other', key: 'A', body: 'of another topic', deliverAt });
  const [, { id, queue }] = [...(await send(['A1'])), ...(await send(['A2'], { deliverAt }))];
  await restartBroker();

  const waiting = { id, topic, queue, key: 'A', body: Buffer.from('A2'), properties: {}, dueAt: deliverAt };
  expect(await admin.findMessages({ topic, id })).toMatchObject([waiting]);
  const [plain, ...rest] = await admin.findMessages({ topic, key: 'A' });
  expect(plain).not.toHaveProperty('dueAt');
  expect(rest).toMatchObject([waiting]);
});

test('a delayed message is found exactly once before, during and after its release', async () => {
  const { admin, send } = await stage();
  const [{ id }] = await send(['A1'], { delayMs: 200 });
  for (let isWaiting = true; isWaiting;) {
    const found = await admin.findMessages({ topic, id });
    expect(found).toHaveLength(1);
    isWaiting = found[0].dueAt !== undefined;
  }
});

test('a stock tool can fetch a waiting message, and a consumer cannot send it back', async () => {
  const { nameServer, send } = await stage();
  const [{ position: offset }] = await send(['A1'], { delayMs: 3_600_000 });
  const { ask } = rawClient(nameServer);

  const [record] = decodeRecords((await ask(RequestCode.fetchByPosition, { offset })).body);
  expect(record.topic).toBe(topic);
  expect(Number(record.properties.TIMER_DELIVER_MS)).toBeCloseTo(record.storedAtMs + 3_600_000, -3);
  const { fields } = await ask(RequestCode.sendBack, { group: 'billing', offset });
  expect(fields.errorCode).toBe('MESSAGE_NOT_FOUND');
});
