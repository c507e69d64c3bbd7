import { expect, test } from 'vitest';
import { testBroker } from '../../support/broker.ts';
import { clientsOf } from '../../support/clients.ts';
import { stockSender } from '../../support/stock-frames.ts';

async function setUp(topicOptions = {}) {
  const { address } = await testBroker({ flush: 'async' });
  const { admin } = clientsOf(address);
  await admin.createTopic('orders', topicOptions);
  const send = stockSender(address);
  return {
    admin,
    send: (count, properties, options?) =>
      Promise.all(Array.from({ length: count }, () => send(properties, options))),
    suggestion: async () => (await admin.describeTopic('orders')).keySuggestion,
  };
}

test('KEYS is suggested while most of the newest keyless messages carry it, and until it is set', async () => {
  const { admin, send, suggestion } = await setUp();
  await send(100, {});
  await send(16, { KEYS: 'order-1' });
  expect(await suggestion()).toBeUndefined();
  await send(1, { KEYS: 'order-2' });
  expect(await suggestion()).toEqual({ keyProperty: 'KEYS', sampled: 32, carrying: 17, example: 'order-2' });
  await admin.configureTopic('orders', { keyProperty: 'KEYS' });
  expect(await suggestion()).toBeUndefined();
});

test.for([
  ['a global topic', { global: true }, { KEYS: 'order-1' }],
  ['messages that have a key', {}, { KEYS: 'order-1', SHARDING_KEY: 'customer-1' }],
  ['values too long for a key', {}, { KEYS: 'k'.repeat(1025) }],
])('it is not suggested for %s', async ([, topicOptions, properties]) => {
  const { send, suggestion } = await setUp(topicOptions);
  await send(1, {});
  await send(3, properties);
  expect(await suggestion()).toBeUndefined();
});

test('the look ends after a mebibyte, or a thousand messages', async () => {
  const { send, suggestion } = await setUp();
  await send(4, { KEYS: 'order-1' }, { body: Buffer.alloc(600_000) });
  expect(await suggestion()).toMatchObject({ sampled: 2 });
  await send(1000, { SHARDING_KEY: 'order-1' });
  expect(await suggestion()).toBeUndefined();
});
