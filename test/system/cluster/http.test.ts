import { expect, onTestFinished, test } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { httpRequest } from '../../server/http/stage.ts';
import { clientsOf, testCluster } from './support/rig.ts';

test("a standby is ready, shows the leader's messages, and reports them once it leads", async () => {
  const { nats } = await testCluster();
  async function start() {
    const broker = await startBroker({
      port: 0,
      httpPort: 0,
      ...nats.options,
      logLevel: 'silent',
    });
    onTestFinished(() => broker.close());
    return broker;
  }
  const leader = await start();
  const standby = await start();
  await clientsOf(leader).producer.send({ topic: 'orders', key: 'order-1', body: 'created' });
  const ask = async (path) => (await httpRequest(standby.httpAddress, path)).text;
  const api = (path) => expect.poll(async () => JSON.parse(await ask(`/api/${path}`)));

  expect(await ask('/readyz')).toBe('ready\n');
  expect(await ask('/metrics')).toContain('ordermq_leader{shard="broker-a"} 0');
  expect(await ask('/metrics')).not.toContain('orders');
  await api('key?topic=orders&key=order-1').toMatchObject({ messages: [{ body: { start: 'created' } }] });
  await api('cluster').toMatchObject([{ leader: leader.address, standbys: [{ address: standby.address }] }]);

  await leader.close();
  await expect.poll(() => ask('/metrics')).toContain('ordermq_leader{shard="broker-a"} 1');
  expect(await ask('/metrics')).toContain('ordermq_topic_messages_total{topic="orders"} 1');
  await api('overview').toMatchObject({ topics: [{ name: 'orders', stored: 1 }] });
});
