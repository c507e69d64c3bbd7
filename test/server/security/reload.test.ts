import { generateKeyPairSync, randomUUID, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { copyFile, readFile, writeFile } from 'node:fs/promises';
import { connect } from 'node:tls';
import { expect, test } from 'vitest';
import { parseAddress } from '../../../src/model/address.ts';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { Access } from '../../../src/server/security/access.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { writeCertificates } from '../../support/certificates.ts';
import { grpcProducer } from '../../support/grpc-producer.ts';
import { rawClient } from '../../support/raw-client.ts';
import { receiver } from '../grpc/receiver.ts';
import { basic, httpRequest } from '../http/stage.ts';
import { credentialsOf, guardedBroker } from './setup.ts';

const ROOT = { ...credentialsOf('root'), admin: true };
const OLD = credentialsOf('app');
const NEW = { accessKey: 'app', secretKey: 'a newer secret' };
const RIGHTS = { topics: { orders: ['read', 'write'] }, groups: { billing: ['write'] } } as const;
const BOTH = { ...NEW, previousSecretKey: OLD.secretKey, ...RIGHTS };
const ORDER = { topic: 'orders', key: 'order-1', body: 'paid' };
const DENIED = { code: 'ACCESS_DENIED' };

const REMOVALS = {
  secret: [ROOT, { ...NEW, ...RIGHTS }],
  account: [ROOT],
  right: [ROOT, { ...OLD, ...RIGHTS, topics: { orders: ['write'] } }],
} as const;

async function brokerWithOrders() {
  const broker = await guardedBroker({ app: RIGHTS }, { httpPort: 0, logLevel: 'silent' });
  const root = broker.as('root');
  await root.admin.createTopic('orders');
  const get = (path, account) => httpRequest(broker.httpAddress, path, { headers: basic(account) });
  const members = async () => (await root.admin.describeGroup('billing')).members;
  return { ...broker, root, get, members };
}

test('both secrets of an account work everywhere, and removing one leaves the other alone', async () => {
  const { address, reload, get } = await brokerWithOrders();
  const [before, after] = [OLD, NEW].map((account) => rawClient(address, account));
  const route = async (client) => (await client.ask(RequestCode.route, { topic: 'orders' })).code;
  expect(await route(before)).toBe(ResponseCode.success);

  await reload({ accounts: [ROOT, BOTH] });
  for (const client of [before, after]) expect(await route(client)).toBe(ResponseCode.success);
  for (const account of [OLD, NEW]) {
    await grpcProducer(address, { account }).send('paid');
    expect((await get('/api/topic?topic=orders', account)).status).toBe(200);
  }

  await reload({ accounts: REMOVALS.secret });
  await before.closed;
  expect(await route(after)).toBe(ResponseCode.success);
  await expect(grpcProducer(address, { account: OLD }).send('paid')).rejects.toThrow('40100');
  expect((await get('/api/topic?topic=orders', OLD)).status).toBe(401);
  expect((await get('/api/topic?topic=orders', NEW)).status).toBe(200);
});

test.for(Object.keys(REMOVALS))(
  'without its %s, a waiting consumer gets nothing more, and loses its keys',
  async (what) => {
    const { as, root, reload } = await brokerWithOrders();
    const [ofApp, ofRoot]: string[][] = [[], []];
    const options = { group: 'billing', topic: 'orders', leaseMs: 1000 };
    const holder = as('app').consumer(options);
    await holder.start(async ({ body }, { signal }) => {
      ofApp.push(String(body));
      await once(signal, 'abort');
    });
    await root.producer.send(ORDER);
    await expect.poll(() => ofApp).toEqual(['paid']);

    await reload({ accounts: REMOVALS[what] });
    await root.producer.send({ ...ORDER, key: 'order-2', body: 'secret' });
    await root.consumer(options).start(({ body }) => void ofRoot.push(String(body)));
    await expect.poll(() => ofRoot.toSorted()).toEqual(['paid', 'secret']);
    expect(ofApp).toEqual(['paid']);
    await holder.close({ signal: AbortSignal.abort() }).catch(() => {});
  },
);

test.for(Object.keys(REMOVALS))(
  'without its %s, a gRPC client loses its stream and its receive',
  async (what) => {
    const { address, root, reload, members } = await brokerWithOrders();
    const consumer = receiver(address, { account: OLD });
    const stream = consumer.client.telemetry({
      clientType: v2.ClientType.PUSH_CONSUMER,
      subscription: { group: { name: 'billing' }, subscriptions: [{ topic: { name: 'orders' } }] },
    });
    await stream.next();
    const ends = Promise.allSettled([consumer.receive({ waitMs: 20_000 }), stream.next()]);
    await expect.poll(members).toHaveLength(1);

    await reload({ accounts: REMOVALS[what] });
    await root.producer.send(ORDER);
    expect(await ends).toMatchObject([{ status: 'rejected' }, { status: 'rejected' }]);
    await expect
      .poll(async () => (await consumer.receive()).code)
      .toBeOneOf([v2.Code.UNAUTHORIZED, v2.Code.FORBIDDEN]);
  },
);

test('a right that is given or taken counts at once, for clients that are connected', async () => {
  const { address, as, root, reload, get } = await brokerWithOrders();
  await root.admin.createTopic('refunds');
  const { producer } = as('app');
  const grpc = grpcProducer(address, { account: OLD, topic: { name: 'refunds' } });
  const attempts = async () => [
    await producer.send({ topic: 'refunds', key: randomUUID(), body: 'refund' }).then(
      () => true,
      () => false,
    ),
    await grpc.send('refund').then(
      () => true,
      () => false,
    ),
    (await get('/api/topic?topic=refunds', OLD)).status === 200,
  ];
  expect(await attempts()).toEqual([false, false, false]);
  await reload({ accounts: [ROOT, { ...OLD, ...RIGHTS, topics: { '*': ['read', 'write'] } }] });
  expect(await attempts()).toEqual([true, true, true]);
  await reload({ accounts: [ROOT, { ...OLD, ...RIGHTS }] });
  expect(await attempts()).toEqual([false, false, false]);
});

test.for([
  [{ topics: { 'a*': ['read'] } }, { topics: { 'ab*': ['read'], a: ['read'] } }, true],
  [{ topics: { 'ab*': ['read'], a: ['read'] } }, { topics: { 'a*': ['read'] } }, false],
  [{ topics: { a: ['admin'] } }, { topics: { a: ['read', 'write'] } }, true],
  [{ topics: { a: ['read', 'write'] } }, { topics: { a: ['admin'] } }, false],
  [{ topics: { a: ['read'] } }, { groups: { a: ['read'] } }, false],
  [{ topics: { '*': ['admin'] }, groups: { '*': ['admin'] } }, { admin: true }, false],
  [{ admin: true }, { admin: true }, true],
] as const)('%j covers %j: %s', ([wider, narrower, expected]) => {
  const [a, b] = [wider, narrower].map((rights) => new Access({ accessKey: 'app', ...rights }));
  expect(a.covers(b)).toBe(expected);
});

test.for([
  [{ accounts: [] }, 'expected an account'],
  [{ accounts: undefined }, 'cannot remove the setting accounts'],
  [{ accounts: [{ ...NEW, previousSecretKey: 'short' }] }, 'previousSecretKey'],
  [{ tlsCert: 'cert.pem', tlsKey: 'key.pem' }, 'cannot add the setting tlsCert'],
  [{ insecure: true }, 'insecure'],
] as const)('a reload with %j is refused, and changes nothing', async ([changes, problem]) => {
  const { as, reload, get } = await brokerWithOrders();
  await expect(reload(changes as never)).rejects.toThrow(problem);
  await as('app').producer.send(ORDER);
  await expect(as(undefined).admin.listTopics()).rejects.toMatchObject(DENIED);
  expect((await get('/metrics', ROOT)).text).toContain('ordermq_reload_refused 1');
  await reload();
  expect((await get('/metrics', ROOT)).text).toContain('ordermq_reload_refused 0');
});

async function certificateAt(address, options = {}) {
  const socket = connect({ ...parseAddress(address), rejectUnauthorized: false, ...options });
  await once(socket, 'secureConnect');
  const { fingerprint256 } = socket.getPeerCertificate();
  socket.destroy();
  return fingerprint256;
}

test('a new certificate serves every port, and a bad one none', async () => {
  const notAfterDate = new Date('2049-01-01');
  const write = async (options?) => writeCertificates(await temporaryFolder(), undefined, options);
  const [first, second] = [await write(), await write({ notAfterDate })];
  const { tlsCert, tlsKey } = first.settings;
  const broker = await testBroker({ tlsCert, tlsKey, httpPort: 0, vipChannel: true, logLevel: 'silent' });
  const served = async () => [
    ...new Set([
      await certificateAt(broker.address),
      await certificateAt(broker.address, { ALPNProtocols: ['h2'] }),
      await certificateAt(`127.0.0.1:${parseAddress(broker.address).port - 2}`),
      await certificateAt(broker.httpAddress),
    ]),
  ];
  const inFile = async () => new X509Certificate(await readFile(tlsCert)).fingerprint256;
  const get = (path, { ca }) => httpRequest(broker.httpAddress, path, { tls: { ca } });
  const original = await inFile();
  expect(await served()).toEqual([original]);

  const pem = await readFile(second.settings.tlsCert, 'utf8');
  const ofAnotherKind = `${tlsKey}.ed25519`;
  await writeFile(
    ofAnotherKind,
    generateKeyPairSync('ed25519').privateKey.export({ type: 'pkcs8', format: 'pem' }),
  );
  const expired = await write({
    notBeforeDate: new Date('2020-01-01'),
    notAfterDate: new Date('2021-01-01'),
  });
  await expect(broker.reload({ tlsKey: ofAnotherKind })).rejects.toThrow("another certificate's");
  await expect(broker.reload(expired.settings)).rejects.toThrow('valid only from');
  await expect(broker.reload({ tlsCert: undefined, tlsKey: undefined })).rejects.toThrow('cannot remove');
  await copyFile(second.settings.tlsKey, tlsKey);
  await expect(broker.reload()).rejects.toThrow('a certificate and its unencrypted key');
  for (const halfWritten of ['', pem.slice(0, 200), `${pem}\n${second.ca.slice(0, 200)}`]) {
    await writeFile(tlsCert, halfWritten);
    await expect(broker.reload()).rejects.toThrow(halfWritten ? 'its unencrypted key' : 'it is empty');
  }
  expect(await served()).toEqual([original]);

  await writeFile(tlsCert, pem);
  await broker.reload();
  expect(await served()).toEqual([await inFile()]);
  expect((await get('/metrics', second)).text).toContain(
    `certificate_expiry_timestamp_seconds ${+notAfterDate / 1000}`,
  );
});

test('the console trusts the new certificate when it connects again', async () => {
  const [first, second] = [
    await writeCertificates(await temporaryFolder()),
    await writeCertificates(await temporaryFolder()),
  ];
  const broker = await testBroker({ ...first.settings, accounts: [{ ...OLD, admin: true }], httpPort: 0 });
  const overview = ({ ca }) =>
    httpRequest(broker.httpAddress, '/api/overview', { tls: { ca }, headers: basic(OLD) });
  expect((await overview(first)).status).toBe(200);
  // The lost right closes the console's own connection to the broker.
  await broker.reload({ ...second.settings, accounts: [{ ...OLD, ...RIGHTS }] });
  expect((await overview(second)).status).toBe(200);
});
