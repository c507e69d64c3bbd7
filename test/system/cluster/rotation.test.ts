import { copyFile, mkdir, open, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { Admin, Producer, PushConsumer } from '../../../src/index.ts';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { receiver } from '../../server/grpc/receiver.ts';
import { basic, httpRequest } from '../../server/http/stage.ts';
import { closedAfterTest, credentialsOf } from '../../server/security/setup.ts';
import { CLI, testBrokerProcess } from '../../support/broker-process.ts';
import { temporaryFolder } from '../../support/broker.ts';
import { writeCertificates } from '../../support/certificates.ts';
import { Child, outputOf } from '../../support/child.ts';
import { grpcProducer } from '../../support/grpc-producer.ts';
import { byKey, Ledger, named } from '../../support/ledger.ts';
import { testCluster } from './support/rig.ts';

const OPERATOR = credentialsOf('root');
const ROOT = { ...OPERATOR, admin: true };
const OLD = credentialsOf('app');
const NEW = { accessKey: 'app', secretKey: 'a newer secret' };
const RIGHTS = { topics: { orders: ['read', 'write'] }, groups: { billing: ['write'] } } as const;
const SENDS_MAX = 100_000;

/** Sends a key's messages one after another. A single failure fails `stop`. */
function load(key: string, send: (body: string) => Promise<unknown>) {
  let [count, isStopped] = [0, false];
  const sending = (async () => {
    for (; count < SENDS_MAX; count++) {
      if (isStopped) break;
      await send(`${key}${count + 1}`);
    }
  })();
  sending.catch(() => {});
  return {
    goesOn(from = count) {
      return Promise.race([sending, expect.poll(() => count).toBeGreaterThan(from + 20)]);
    },
    async stop() {
      isStopped = true;
      await sending;
      return named(key, 1, count);
    },
  };
}

test('a secret and a certificate are rotated under load, with no failed send', async () => {
  const dir = await temporaryFolder();
  const [first, second] = [await writeCertificates(dir), await writeCertificates(await temporaryFolder())];
  const config = join(dir, 'ordermq.json');
  const textWith = (app) => JSON.stringify({ ...first.settings, accounts: [ROOT, { ...app, ...RIGHTS }] });
  await writeFile(config, textWith(OLD));
  const broker = await testBrokerProcess(['--config', config]);
  const optionsOf = (credentials, ca) => ({ nameServer: broker.address, credentials, tls: { ca } });
  const bothCas = [first.ca, second.ca];
  const scrape = async () =>
    (await httpRequest(broker.httpAddress, '/metrics', { tls: { ca: bothCas }, headers: basic(ROOT) })).text;
  const answers = () => broker.transcript.match(/Reloaded|Refused a reload/g) ?? [];
  async function reload(text) {
    const { length } = answers();
    await writeFile(config, text);
    broker.hangUp();
    await expect.poll(answers).toHaveLength(length + 1);
    return answers().at(-1);
  }
  function instance(name, account, ca) {
    const producer = closedAfterTest(new Producer(optionsOf(account, ca)));
    const grpc = grpcProducer(broker.address, { account, tls: true });
    const loads = [
      load(`${name}remoting`, (body) => producer.send({ topic: 'orders', key: `${name}remoting`, body })),
      load(`${name}grpc`, (body) => grpc.send(body, { messageGroup: `${name}grpc` })),
    ];
    return {
      producer,
      goesOn: () => Promise.all(loads.map((one) => one.goesOn())),
      stop: async () => (await Promise.all(loads.map((one) => one.stop()))).flat(),
    };
  }
  await closedAfterTest(new Admin(optionsOf(OPERATOR, first.ca))).createTopic('orders');
  const ledger = new Ledger();
  const consumer = new PushConsumer({ ...optionsOf(OPERATOR, bothCas), group: 'billing', topic: 'orders' });
  await closedAfterTest(consumer).start(ledger.handler('ann'));
  const before = instance('old', OLD, bothCas);
  await before.goesOn();

  const withBoth = textWith({ ...NEW, previousSecretKey: OLD.secretKey });
  const unquoted = withBoth.replace(`"${NEW.secretKey}"`, NEW.secretKey);
  for (const bad of ['', withBoth.slice(0, -60), unquoted, JSON.stringify(first.settings)])
    expect(await reload(bad)).toBe('Refused a reload');
  await copyFile(second.settings.tlsCert, first.settings.tlsCert);
  expect(await reload(withBoth)).toBe('Refused a reload');
  expect(await scrape()).toContain('ordermq_reload_refused 1');
  await before.goesOn();

  await copyFile(second.settings.tlsKey, first.settings.tlsKey);
  expect(await reload(withBoth)).toBe('Reloaded');
  const after = instance('new', NEW, second.ca);
  await Promise.all([before.goesOn(), after.goesOn()]);
  const sent = await before.stop();

  expect(await reload(textWith(NEW))).toBe('Reloaded');
  const late = before.producer.send({ topic: 'orders', body: 'late1' });
  await expect(late).rejects.toMatchObject({ code: 'ACCESS_DENIED' });
  await after.goesOn();
  sent.push(...(await after.stop()));

  await expect.poll(() => ledger.done.length).toBe(sent.length);
  expect(byKey(ledger.done)).toEqual(byKey(sent));
  expect(await scrape()).toContain('ordermq_reload_refused 0');
  const keyLine = (await readFile(first.settings.tlsKey, 'utf8')).split('\n')[1];
  for (const secret of ['a newer', 'the secret of', keyLine]) expect(broker.transcript).not.toContain(secret);
});

test('SIGHUP during the start is answered after it, and one with nothing to reload does no harm', async () => {
  const dir = await temporaryFolder();
  const config = join(dir, 'ordermq.json');
  // A pipe holds the broker in its start, at a moment that the test knows.
  await outputOf(new Child('mkfifo', [config]));
  await mkdir(join(dir, 'data'));
  const broker = new Child(process.execPath, [CLI, 'serve', '--config', config]);
  onTestFinished(() => broker.kill());
  const settings = { dataDir: 'data', port: 0 };
  const pipe = await open(config, 'w');
  broker.signal('SIGHUP');
  await pipe.writeFile(JSON.stringify(settings)).finally(() => pipe.close());
  await expect.poll(() => broker.transcript).toContain('The broker is ready');
  await writeFile(config, JSON.stringify({ ...settings, defaultQueues: 8 }));

  await expect.poll(() => broker.transcript).toContain('There is nothing to reload');
  expect(broker.transcript.match(/The change of \w+/g)).toEqual(['The change of defaultQueues']);
  await expect.poll(() => broker.transcript).toContain('ordermq is ready');
  broker.signal('SIGTERM');
  expect(await broker.exited).toBe(0);
});

test('SIGHUP still ends any other command', async () => {
  const broker = await testBrokerProcess();
  await closedAfterTest(new Producer({ nameServer: broker.address })).send({ topic: 'orders', body: 'paid' });
  await using consumer = new Child(process.execPath, [
    CLI,
    'consume',
    'orders',
    '--group',
    'billing',
    '--yes',
    '-n',
    broker.address,
  ]);
  await consumer.waitForLine(/paid/);
  consumer.signal('SIGHUP');
  expect(await consumer.exited).toBeNull();
});

test.for(['leader', 'standby'])('a right that the %s takes away ends a forwarded receive', async (role) => {
  const { ca, settings } = await writeCertificates(await temporaryFolder());
  const cluster = await testCluster({ ...settings, accounts: [ROOT, { ...OLD, ...RIGHTS }] });
  const nodes = { leader: await cluster.broker(), standby: await cluster.broker() };
  const admin = closedAfterTest(
    new Admin({ nameServer: nodes.leader.address, credentials: OPERATOR, tls: { ca } }),
  );
  await admin.createTopic('orders');
  const consumer = receiver(nodes.standby.address, { account: OLD, tls: true });
  const waiting = consumer.receive({ waitMs: 20_000 }).then(
    ({ names }) => names,
    () => [],
  );
  await expect.poll(async () => (await admin.describeGroup('billing')).members).toHaveLength(1);

  const renewed = (await writeCertificates(await temporaryFolder())).settings;
  await nodes[role].reload({ ...renewed, accounts: [ROOT, { ...OLD, topics: RIGHTS.topics }] });
  // It opens a new tunnel, between nodes whose certificates now differ.
  await grpcProducer(nodes.standby.address, { account: ROOT, tls: true }).send('secret');
  expect(await waiting).toEqual([]);
  await expect.poll(async () => (await consumer.receive()).code).toBe(v2.Code.FORBIDDEN);
});
