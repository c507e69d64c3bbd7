import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect } from 'node:net';
import { expect, test } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { start } from '../../cli/run.ts';
import { temporaryFolder } from '../../support/broker.ts';
import { getStuck } from '../../support/stock-frames.ts';
import { writeCertificates } from '../../support/certificates.ts';
import { DEAD_LETTERING, declinePayments, httpRequest, stage } from './stage.ts';

async function scrape(http) {
  const lines = (await http('/metrics')).text.split('\n').filter((line) => line.startsWith('ordermq_'));
  return Object.fromEntries(
    lines.map((line) => /^ordermq_(.*) (\S+)$/.exec(line)).map(([, name, value]) => [name, Number(value)]),
  );
}

const of = (group) => `{group="${group}",topic="orders"}`;

test('metrics tell what was stored, what waits and what was passed over', async () => {
  const { broker, http, admin, sendOrder, consume, reaches } = await stage({ stuckAfterMs: 1 });
  await Promise.all([sendOrder('order-1'), sendOrder('order-2')]);
  await consume('billing', declinePayments);
  await consume('mail', declinePayments, { retry: { delayMs: 30_000 } });
  await consume('audit', declinePayments, { ...DEAD_LETTERING, tags: 'paid' });
  await reaches('billing', { lag: 4, lanes: { parked: 2 } });
  const lane = { group: 'billing', topic: 'orders', key: 'order-2' };
  await admin.skipKey({ ...lane, position: (await admin.explainKey(lane)).head.position });

  await expect
    .poll(() => scrape(http))
    .toMatchObject({
      'leader{shard="broker-a"}': 1,
      disk_full: 0,
      'topic_messages_total{topic="orders"}': 6,
      'group_members{group="billing"}': 1,
      'group_dead_letters{group="audit"}': 2,
      [`group_lag_messages${of('billing')}`]: 2,
      [`group_parked_lanes${of('billing')}`]: 1,
      [`group_skipped_messages_total${of('billing')}`]: 1,
      [`group_failing_lanes${of('mail')}`]: 2,
      [`group_filtered_messages_total${of('audit')}`]: 4,
      [`group_dead_lettered_messages_total${of('audit')}`]: 2,
      [`group_oldest_unfinished_seconds${of('audit')}`]: 0,
    });
  const metrics = await scrape(http);
  for (const name of ['fsync_seconds_count', 'fsync_seconds_sum', 'log_bytes', 'disk_free_bytes']) {
    expect(metrics[name], name).toBeGreaterThan(0);
  }
  const buckets = Object.keys(metrics).filter((name) => name.startsWith('fsync_seconds_bucket'));
  const counts = buckets.map((name) => metrics[name]);
  expect(buckets).toHaveLength(14);
  expect(counts).toEqual(counts.toSorted((a, b) => a - b));
  expect(metrics['fsync_seconds_bucket{le="+Inf"}']).toBe(metrics.fsync_seconds_count);
  expect(Object.keys(metrics).join()).not.toContain('order-1');

  await getStuck(broker.address, { group: 'java', topic: 'refunds' });
  await expect.poll(async () => (await http('/metrics')).text).toContain('queue_stuck');
  const manual = await readFile(new URL('../../../docs/monitoring.md', import.meta.url), 'utf8');
  const namesIn = (text, pattern) => new Set([...text.matchAll(pattern)].map(([, name]) => name));
  const { ca, settings } = await writeCertificates(await temporaryFolder());
  const secure = await stage(settings);
  const scrapes = [await http('/metrics'), await secure.http('/metrics', { tls: { ca } })];
  const served = namesIn(scrapes.map(({ text }) => text).join('\n'), /# TYPE (\S+)/g);
  const metricName = /\b(ordermq_\w+?)(_bucket)?\b/g;
  expect(namesIn(manual, metricName)).toEqual(served);
  const alerts = await readFile(new URL('../../../deploy/alerts.yml', import.meta.url), 'utf8');
  expect([...served]).toEqual(expect.arrayContaining([...namesIn(alerts, metricName)]));
});

test.for(['key', 'queue'])(
  'ordered by %s, the age is that of the first unfinished message',
  async (ordering) => {
    const { http, admin, producer, consume, reaches } = await stage();
    const send = (tag) => producer.send({ topic: 'orders', key: 'order-1', tag, body: tag });
    await send('created');
    await consume('billing', declinePayments, { ordering });
    await new Promise((resolve) => setTimeout(resolve, 300));
    await send('paid');
    await reaches('billing', { lag: 1, lanes: { parked: 1 } });
    await send('shipped');

    const { head } = await admin.explainKey({ group: 'billing', topic: 'orders', key: 'order-1' });
    const leastMs = Date.now() - head.storedAt;
    const ageMs = Math.round(1000 * (await scrape(http))[`group_oldest_unfinished_seconds${of('billing')}`]);
    expect(ageMs).toBeGreaterThanOrEqual(leastMs);
    expect(ageMs).toBeLessThanOrEqual(Date.now() - head.storedAt);
  },
);

test('a name is escaped in its label, and its series go when it is deleted', async () => {
  const { http, admin } = await stage();
  await admin.createTopic('订单 "a"\\}');
  expect(await scrape(http)).toMatchObject({ 'topic_queues{topic="订单 \\"a\\"\\\\}"}': 4 });
  await admin.deleteTopic('订单 "a"\\}');
  expect((await http('/metrics')).text).not.toContain('订单');
});

test('a broker that drains is alive and not ready, and then frees the port', async () => {
  const { broker, http } = await stage();
  const probe = async () => [(await http('/healthz')).status, (await http('/readyz')).status];
  expect(await probe()).toEqual([200, 200]);
  // A client that does not hang up keeps the broker draining for a while.
  const socket = connect({
    port: Number(broker.address.split(':')[1]),
    host: '127.0.0.1',
    allowHalfOpen: true,
  });
  await once(socket, 'connect');
  await probe();
  const closed = broker.close();
  expect(await probe()).toEqual([200, 503]);
  socket.destroy();
  await closed;
  await expect(http('/healthz')).rejects.toMatchObject({ code: 'ECONNREFUSED' });
});

test('the port is off unless asked for, and one that is taken is named', async () => {
  const { broker } = await stage();
  const options = { port: 0, dataDir: await temporaryFolder() };
  await expect(
    startBroker({ ...options, httpPort: Number(broker.httpAddress.split(':')[1]) }),
  ).rejects.toMatchObject({
    code: 'ADDRESS_IN_USE',
    message: expect.stringContaining('--http-port'),
  });
  const plain = await startBroker(options);
  await plain.close();
  expect(plain.httpAddress).toBeUndefined();
});

test('serve --port 0 picks both ports, and --http-port off has none', async () => {
  const serve = async (...flags) => {
    const { output } = start(['serve', '--json', '--port', '0', '--data', await temporaryFolder(), ...flags]);
    await expect.poll(() => output.stdout).toContain('\n');
    return JSON.parse(output.stdout).httpAddress;
  };
  const [first, second, none] = await Promise.all([serve(), serve(), serve('--http-port', 'off')]);
  for (const address of [first, second])
    expect((await httpRequest(address, '/')).text).toContain('<title>ordermq');
  expect(none).toBeUndefined();
});
