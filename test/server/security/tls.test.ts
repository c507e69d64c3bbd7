import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { type AddressInfo, connect } from 'node:net';
import { createServer } from 'node:tls';
import { expect, test, vi } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { Admin, Producer, PushConsumer } from '../../../src/index.ts';
import { parseAddress } from '../../../src/model/address.ts';
import { run, testFolder } from '../../cli/run.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { writeCertificates } from '../../support/certificates.ts';
import { closedAfterTest, credentialsOf } from './setup.ts';

const certificates = async (ip?) => writeCertificates(await temporaryFolder(), ip);
const listTopics = (nameServer, tls?) => closedAfterTest(new Admin({ nameServer, tls })).listTopics();

test('signed messages, small and large, travel over TLS in order', async () => {
  const { ca, settings } = await certificates();
  const credentials = credentialsOf('root');
  const { address } = await testBroker({ ...settings, accounts: [{ ...credentials, admin: true }] });
  const options = { nameServer: address, credentials, tls: { ca } };
  const producer = closedAfterTest(new Producer(options));
  const sizes = [1, 4 * 2 ** 20, 2, 100_000, 3];
  await Promise.all(
    sizes.map((size) => producer.send({ topic: 'orders', key: 'k', body: Buffer.alloc(size) })),
  );

  const received: number[] = [];
  const consumer = closedAfterTest(new PushConsumer({ ...options, group: 'billing', topic: 'orders' }));
  await consumer.start(({ body }) => void received.push(body.length));
  await expect.poll(() => received).toEqual(sizes);
});

test('a large message arrives from a host whose first address refuses', async () => {
  const { ca, settings } = await certificates();
  const { address, restart } = await testBroker(settings);
  const nameServer = `localhost:${parseAddress(address).port}`;
  await restart({ advertise: nameServer });
  const addresses = ['127.0.0.2', '127.0.0.1'].map((ip) => ({ address: ip, family: 4 }));
  const lookup = vi.fn((_host, _options, found) => found(null, addresses));
  const options = { nameServer, tls: { ca, lookup, checkServerIdentity() {} } };
  const body = randomBytes(2 ** 20);
  await closedAfterTest(new Producer(options)).send({ topic: 'orders', body });

  const arrivedWhole: boolean[] = [];
  const consumer = closedAfterTest(new PushConsumer({ ...options, group: 'billing', topic: 'orders' }));
  await consumer.start((message) => void arrivedWhole.push(body.equals(message.body)));
  await expect.poll(() => arrivedWhole).toEqual([true]);
  expect(lookup).toHaveBeenCalled();
});

test('plain text is refused by name, unless TLS is optional', async () => {
  const { ca, settings } = await certificates();
  const { address, restart } = await testBroker(settings);
  await expect(listTopics(address)).rejects.toMatchObject({
    code: 'ACCESS_DENIED',
    message: 'The broker requires TLS',
  });
  await restart({ tlsMode: 'optional' });
  expect([await listTopics(address), await listTopics(address, { ca })]).toEqual([[], []]);
});

test('the client sends nothing to a server whose certificate is unknown or for another host', async () => {
  const { ca, settings } = await certificates('127.0.0.2');
  let receivedBytes = 0;
  const server = createServer(
    { cert: await readFile(settings.tlsCert), key: await readFile(settings.tlsKey) },
    (socket) => socket.on('data', ({ length }) => (receivedBytes += length)).on('error', () => {}),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const nameServer = `127.0.0.1:${(server.address() as AddressInfo).port}`;

  for (const [tls, problem] of [
    [true, /unable to verify/],
    [{ ca }, /does not match/],
  ] as const) {
    const failure = { code: 'UNAVAILABLE', retryable: false, message: expect.stringMatching(problem) };
    await expect(listTopics(nameServer, tls)).rejects.toMatchObject(failure);
    const producer = closedAfterTest(new Producer({ nameServer, tls }));
    await expect(producer.send({ topic: 'orders', body: 'x' })).rejects.toMatchObject(failure);
  }
  await new Promise((resolve) => server.close(resolve));
  expect(receivedBytes).toBe(0);
});

test('a broken handshake is cut off, and unfinished ones do not hold up the close', async () => {
  const { ca, settings } = await certificates();
  const { address, close } = await testBroker(settings);
  const ends = ['', '\u0016', '\u0016 is how a handshake starts'].map((text) => {
    const socket = connect(parseAddress(address))
      .on('error', () => {})
      .resume();
    socket.write(text);
    return new Promise((resolve) => socket.on('close', resolve));
  });
  await ends[2];
  expect(await listTopics(address, { ca })).toEqual([]);
  await close();
  await Promise.all(ends);
});

test('bad TLS settings are named, and the key is not shown', async () => {
  const [{ settings }, other] = [await certificates(), await certificates()];
  const start = (changes) => startBroker({ port: 0, ...settings, ...changes });
  await expect(start({ tlsKey: undefined })).rejects.toThrow(/needs both/);
  await expect(start({ tlsKey: other.settings.tlsKey })).rejects.toThrow(
    /a certificate and its unencrypted key/,
  );
  await expect(start({ tlsKey: await readFile(settings.tlsKey, 'utf8') })).rejects.toThrow(
    /^Cannot read the file that tlsKey names: E[A-Z]+$/,
  );
});

test('PEM files work as Windows saves them, and a refusal says which one is wrong', async () => {
  const { ca, settings } = await certificates();
  const inUtf16 = (text) => Buffer.from(`\ufeff${text}`.replaceAll('\n', '\r\n'), 'utf16le');
  for (const path of [settings.tlsCert, settings.tlsKey])
    await writeFile(path, inUtf16(await readFile(path)));
  const { address, reload } = await testBroker({ ...settings, logLevel: 'silent' });
  const cwd = await testFolder({ 'ca.pem': inUtf16(ca) });
  expect(await run(['topic', 'list', '-n', address, '--tls-ca', 'ca.pem'], { cwd })).toMatchObject({
    status: 0,
  });

  await expect(reload({ tlsKey: settings.tlsCert })).rejects.toThrow('tlsKey names: it holds no private key');
  await writeFile(settings.tlsCert, '');
  await expect(reload()).rejects.toThrow('tlsCert names: it is empty');
});

test('a reload refuses a certificate that has lost the advertised host', async () => {
  const [first, renewed, foreign] = [
    await certificates(),
    await certificates(),
    await certificates('127.0.0.2'),
  ];
  const { reload } = await testBroker({ ...first.settings, advertise: '127.0.0.1:9876', logLevel: 'silent' });
  await expect(reload(foreign.settings)).rejects.toThrow('does not name "127.0.0.1"');
  await reload(renewed.settings);
});

test('the log names the account of a connection that a reload has closed', async () => {
  const [root, shop] = ['root', 'shop'].map(credentialsOf);
  const { address, reload } = await testBroker({ accounts: [root, shop], logLevel: 'warn' });
  await closedAfterTest(new Admin({ nameServer: address, credentials: shop })).listTopics();
  using log = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  await reload({ accounts: [root] });
  await expect
    .poll(() => log.mock.calls.join())
    .toMatch(/Closed a connection. The account \\"shop\\" has lost/);
});
