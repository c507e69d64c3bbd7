import { test } from 'vitest';
import { Admin } from '../../../src/index.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { writeCertificates } from '../../support/certificates.ts';
import { runGoScenario } from './support/go.ts';
import { startJavaClients } from './support/java-clients.ts';
import { CLIENT_VERSIONS } from './support/maven.ts';

const ROOT = { accessKey: 'root', secretKey: 'the secret of root' };
const SHOP = {
  accessKey: 'shop',
  secretKey: 'the secret of the shop',
  topics: { orders: ['read', 'write'], prices: ['read'] },
  groups: { billing: ['write'], audit: ['write'] },
} as const;

const CASES = [
  ...CLIENT_VERSIONS.map((version) => ({ version, vipChannel: false })),
  { version: CLIENT_VERSIONS[1], vipChannel: true },
];

test.concurrent.for(CASES)(
  'Java $version signs its requests, over verified TLS (VIP channel: $vipChannel)',
  async ({ version, vipChannel }, { expect, onTestFinished }) => {
    const { ca, caFile, settings } = await writeCertificates(await temporaryFolder(onTestFinished));
    const broker = await testBroker(
      { ...settings, vipChannel, accounts: [{ ...ROOT, admin: true }, SHOP] },
      onTestFinished,
    );
    await using admin = new Admin({ nameServer: broker.address, credentials: ROOT, tls: { ca } });
    await Promise.all(['orders', 'prices'].map((topic) => admin.createTopic(topic, { queues: 2 })));
    await using java = await startJavaClients({
      version,
      nameServer: broker.address,
      properties: {
        'driver.accessKey': SHOP.accessKey,
        'driver.secretKey': SHOP.secretKey,
        'com.rocketmq.sendMessageWithVIPChannel': String(vipChannel),
        'tls.enable': 'true',
        'tls.test.mode.enable': 'false',
        'tls.client.authServer': 'true',
        'tls.client.trustCertPath': caFile,
      },
    });

    const producer = await java.producer();
    const bodies = ['created', 'paid 已付', 'completed'];
    await producer.send(bodies.map((body) => ({ topic: 'orders', body, tag: '订单', hashKey: 'order-1' })));
    const consumer = await java.orderlyConsumer({ group: 'billing', topic: 'orders' });
    await expect.poll(() => consumer.handled.map(({ body }) => body)).toEqual(bodies);
    await consumer.close();
    await expect.poll(async () => (await admin.describeGroup('billing')).topics[0].lag).toBe(0);
    expect((await java.pullAll({ group: 'audit', topic: 'orders' })).map(({ body }) => body)).toEqual(bodies);

    const send = (topic) => producer.send([{ topic, body: 'x', orderId: 1 }]);
    await expect(send('prices')).rejects.toThrow(/CODE: 16 .* lacks the right "write" on the topic "prices"/);
    await expect(java.pullAll({ group: 'payday', topic: 'orders' })).rejects.toThrow(/on the group "payday"/);
    await broker.restart({ accounts: [{ ...SHOP, secretKey: 'a new secret' }] });
    await expect.poll(() => send('orders').catch(String)).toMatch(/CODE: 16 .* the secret key is wrong/);
  },
);

test.concurrent(
  "Go's producer and push consumer sign their requests, and its pull consumer and admin are denied their routes",
  async ({ expect, onTestFinished }) => {
    const name = 'TestOperatedAccounts';
    const { address } = await testBroker({ accounts: [{ ...ROOT, admin: true }] }, onTestFinished);
    await using admin = new Admin({ nameServer: address, credentials: ROOT });
    await admin.createTopic(name, { queues: 1 });
    expect(await runGoScenario(name, address, address)).toContain(`--- PASS: ${name}`);
  },
);
