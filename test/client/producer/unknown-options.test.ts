// An option that is ignored makes a send do something else than was asked.
import { expect, test } from 'vitest';
import { checkMessage, Producer } from '../../../src/index.ts';
import { stage, topic } from '../../support/stage.ts';
import { outcome, storedByKey } from './stored.ts';

const unknown = (name: string) =>
  expect.objectContaining({ code: 'INVALID_ARGUMENT', message: expect.stringContaining(`"${name}"`) });

test.each(['delay', 'keys', 'tags', 'id', 'queue'])(
  'a message with the field %s is refused',
  async (name) => {
    const { nameServer, producer } = await stage();
    const message = { topic, key: 'A', body: 'A1', [name]: 5000 };
    const refused = producer.send(message);
    const behind = outcome(producer.send({ topic, key: 'A', body: 'A2' }));

    await expect(refused).rejects.toEqual(unknown(name));
    expect(await behind).toBe('EARLIER_SEND_FAILED');
    expect(await storedByKey(nameServer, topic)).toEqual({});
    expect(() => checkMessage(message)).toThrow(unknown(name));
  },
);

test('each call refuses an option that it does not know, and the producer goes on', async () => {
  const { nameServer, producer } = await stage();
  const message = { topic, body: 'paid' };
  expect(() => new Producer({ nameServer, timeoutMs: 5 })).toThrow(unknown('timeoutMs'));
  await expect(producer.send(message, { delayMs: 5 })).rejects.toEqual(unknown('delayMs'));
  for (const call of ['ready', 'flush', 'close'])
    await expect(producer[call]({ timeoutMs: 5 })).rejects.toEqual(unknown('timeoutMs'));
  expect(await outcome(producer.send({ ...message, delay: undefined }))).toBe('stored');
});

test('a message that was received or found can be forwarded whole, but not with an unknown field', async () => {
  const { nameServer, admin, producer, send, consumer } = await stage();
  await send(['A1']);
  const [{ id }] = await send(['A2'], { delayMs: 3_600_000 });
  const received = await new Promise((resolve) => void consumer().start(resolve));
  const [found] = await admin.findMessages({ topic, id });

  for (const message of [received, found]) await producer.send({ ...message, topic: 'audit' });
  await expect(producer.send({ ...received, topic: 'audit', delay: 5 })).rejects.toEqual(unknown('delay'));
  expect(await storedByKey(nameServer, 'audit')).toEqual({ A: ['A1', 'A2'] });
});
