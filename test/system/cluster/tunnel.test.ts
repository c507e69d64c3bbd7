// The tunnel by itself, with ordinary remoting frames, and who may open one.
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { connect as connectTls, createServer as createTlsServer } from 'node:tls';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { parseAddress } from '../../../src/model/address.ts';
import { encodeProperties } from '../../../src/protocol/message/properties.ts';
import { RequestCode, ResponseCode } from '../../../src/protocol/remoting/codes.ts';
import { EMPTY_BODY, type Frame, FrameFlag, OUR_DIALECT } from '../../../src/protocol/remoting/frame.ts';
import { signatureOf } from '../../../src/protocol/remoting/signature.ts';
import { diallerProof, newNonce } from '../../../src/server/forwarding/proof.ts';
import { Tunnel } from '../../../src/server/forwarding/tunnel.ts';
import { credentialsOf } from '../../server/security/setup.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { writeCertificates } from '../../support/certificates.ts';
import { requestOf, testProxy } from '../../support/proxy.ts';
import { rawClient } from '../../support/raw-client.ts';
import { builtRelease, EARLIER_RELEASE } from '../interop/support/release.ts';
import { CLIENT, clusterOfNodes, FRONT } from './support/nodes.ts';
import { bodiesOf, clientsOf, storedIn } from './support/rig.ts';

const shard = 'broker-a';
const CLAIM = { shard, lineId: 'line', address: CLIENT, brokerAddress: FRONT };
const ROOT = { ...credentialsOf('root'), admin: true };
const SHOP = { ...credentialsOf('shop'), topics: { orders: ['write'] } };

/** Rejects with the reason if it does not open. */
async function tunnelTo({ address, node }, claim = {}, options = {}) {
  const requests: Frame[] = [];
  const waiting = new Map<number, (response: Frame) => void>();
  let tunnel!: Tunnel;
  await new Promise<void>((onOpen, onClose) => {
    tunnel = new Tunnel({
      address,
      claim: { ...CLAIM, ...claim },
      secret: node.otherNodes.secret(),
      isEncrypted: false,
      openMs: 30_000,
      onOpen,
      onClose,
      onFrame: (frame) =>
        frame.flag & FrameFlag.response ? waiting.get(frame.opaque)!(frame) : requests.push(frame),
      ...options,
    });
  });
  const close = () => tunnel.close('the test is done with it');
  onTestFinished(close);
  const ask = (code, fields = {}, body: object = EMPTY_BODY) =>
    new Promise<Frame>((resolve) => {
      const opaque = waiting.set(waiting.size + 1, resolve).size;
      const bytes = Buffer.isBuffer(body) ? body : Buffer.from(JSON.stringify(body));
      tunnel.write({ ...OUR_DIALECT, encoding: 'json', code, opaque, flag: 0, fields }, bytes);
    });
  const send = (topic, body, properties = {}, more = {}) =>
    ask(RequestCode.sendCompact, { ...sendFields(topic, properties), ...more }, Buffer.from(body));
  return { ask, send, requests, close };
}

const sendFields = (topic, properties = {}) => ({
  a: 'senders',
  b: topic,
  d: '1',
  e: '0',
  f: '0',
  g: '1',
  h: '0',
  i: encodeProperties(properties),
});

test('a stock client’s frames go through in order, both ways, and closing the tunnel is its leaving', async () => {
  const cluster = await clusterOfNodes({ transactionFirstCheckMs: 100 });
  const leader = await cluster.broker();
  const tunnel = await tunnelTo(leader);

  const bodies = Array.from({ length: 200 }, (_, number) => `message ${number}`);
  const replies = await Promise.all(bodies.map((body) => tunnel.send('orders', body)));
  expect(replies.map(({ fields }) => Number(fields.queueOffset))).toEqual([...bodies.keys()]);
  expect(bodiesOf(await storedIn(leader.address, 'orders'))).toEqual(bodies);

  const member = { groupName: 'billing', subscriptionDataSet: [{ topic: 'orders', subString: '*' }] };
  const heartbeat = {
    clientID: 'far',
    producerDataSet: [{ groupName: 'senders' }],
    consumerDataSet: [member],
  };
  expect(await tunnel.ask(RequestCode.heartbeat, {}, heartbeat)).toMatchObject({
    code: ResponseCode.success,
  });
  const connections = async () =>
    String(
      (await rawClient(leader.address).ask(RequestCode.groupConnections, { consumerGroup: 'billing' })).body,
    );
  expect(await connections()).toContain('192.0.2.7:4711');

  await tunnel.send('orders', 'half', { TRAN_MSG: 'true', PGROUP: 'senders' }, { f: '4' });
  await expect.poll(() => tunnel.requests.map(({ code }) => code)).toContain(RequestCode.checkTransaction);

  tunnel.close();
  await expect.poll(connections).not.toContain('192.0.2.7');
});

test('a tunnel starts nothing once its line has a newer one', async () => {
  const leader = await (await clusterOfNodes()).broker();
  const [older, other] = [await tunnelTo(leader), await tunnelTo(leader, { lineId: 'other' })];
  const newer = await tunnelTo(leader);
  await newer.send('orders', 'newer');
  expect((await older.send('orders', 'late')).fields).toMatchObject({
    errorCode: 'UNAVAILABLE',
    notStarted: 'true',
  });
  await other.send('orders', 'other');
  expect(bodiesOf(await storedIn(leader.address, 'orders'))).toEqual(['newer', 'other']);
});

test('a node that does not lead the shard opens no tunnel, so nothing is forwarded twice', async () => {
  const cluster = await clusterOfNodes();
  await cluster.broker();
  for (const broker of [await cluster.broker(), await cluster.broker({ shard: 'b' })])
    await expect(tunnelTo(broker)).rejects.toThrow('does not lead the shard "broker-a"');
});

test('the leader judges by its own accounts: the one that the node names, or else each frame’s signature', async () => {
  const leader = await (await clusterOfNodes({ accounts: [ROOT, SHOP] })).broker();
  const errorOf = async (reply) => (await reply).fields.errorCode;
  const signed = ({ accessKey, secretKey }, topic) => ({
    AccessKey: accessKey,
    Signature: signatureOf({ ...sendFields(topic), AccessKey: accessKey }, Buffer.from('x'), secretKey),
  });
  const unnamed = await tunnelTo(leader, { lineId: 'unnamed' });
  expect(await errorOf(unnamed.send('orders', 'x'))).toBe('ACCESS_DENIED');
  for (const topic of ['orders', 'payroll'])
    expect(await errorOf(unnamed.send(topic, 'x', {}, signed(ROOT, topic)))).toBeUndefined();

  const shop = await tunnelTo(leader, { account: 'shop' });
  expect(await errorOf(shop.send('orders', 'x'))).toBeUndefined();
  expect((await shop.send('payroll', 'x')).remark).toBe(
    'The account "shop" lacks the right "write" on the topic "payroll"',
  );
  expect(await errorOf(shop.ask(RequestCode.greetNode, { nonce: newNonce() }))).toBe('ACCESS_DENIED');
  for (const account of ['stranger', '']) {
    const tunnel = await tunnelTo(leader, { account });
    expect((await tunnel.send('orders', 'x')).remark).toContain('leader has no account');
  }
});

test('no client opens a tunnel: not an admin, not with a wrong proof, and not with one that it has seen', async () => {
  const leader = await (await clusterOfNodes({ accounts: [ROOT, SHOP] })).broker();
  const proxy = await testProxy(leader.address);
  const seen = [RequestCode.greetNode, RequestCode.openTunnel].map((code) => proxy.next(requestOf(code)));
  await tunnelTo({ ...leader, address: proxy.address }, { account: 'root' });
  const [greeted, opened] = (await Promise.all(seen)).map(({ frame }) => frame);

  const secret = leader.node.otherNodes.secret();
  const claimOfShop = Buffer.from(JSON.stringify({ ...CLAIM, account: 'shop' }));
  const proofs = {
    none: () => '',
    replayed: () => opened.fields.proof,
    'the leader’s own': (_, leaderProof) => leaderProof,
    'of another secret': (greeting) => diallerProof('another secret', greeting, opened.body),
    'of another claim': (greeting) => diallerProof(secret, greeting, claimOfShop),
  };
  const attempt = async (proofOf, credentials?) => {
    const { ask } = rawClient(leader.address, credentials);
    const { nonce, proof } = (await ask(RequestCode.greetNode, greeted.fields)).fields;
    const greeting = { diallerNonce: greeted.fields.nonce, leaderNonce: nonce, sessionBinding: '' };
    const { fields } = await ask(RequestCode.openTunnel, { proof: proofOf(greeting, proof) }, opened.body);
    return [fields.errorCode, (await ask(RequestCode.topicList)).fields.errorCode];
  };
  for (const [name, proofOf] of Object.entries(proofs))
    expect(await attempt(proofOf), name).toEqual(['ACCESS_DENIED', 'ACCESS_DENIED']);
  expect(await attempt((greeting) => diallerProof(secret, greeting, opened.body))).toEqual([
    undefined,
    undefined,
  ]);

  const admin = rawClient(leader.address, ROOT);
  for (const code of [RequestCode.openTunnel, RequestCode.cancelRequest])
    expect((await admin.ask(code, opened.fields, opened.body)).fields.errorCode).toBe('ACCESS_DENIED');
  expect((await admin.ask(RequestCode.greetNode, { nonce: 'x' })).fields.errorCode).toBe('INVALID_ARGUMENT');
});

test('a node tells nothing to a broker of another cluster, or of none', async () => {
  const { node } = await (await clusterOfNodes()).broker();
  const proxy = await testProxy((await (await clusterOfNodes()).broker()).address);
  const codes: number[] = [];
  proxy.intercept(({ from, frame }) => {
    if (from === 'client') codes.push(frame.code);
  });
  await expect(tunnelTo({ node, address: proxy.address })).rejects.toThrow('no node of this cluster');
  expect(codes).toEqual([RequestCode.greetNode]);
  await expect(tunnelTo({ node, address: (await testBroker()).address })).rejects.toThrow('Only a node');
});

test('with TLS, plain text is refused, and so is a relay, though it has the very same certificate', async () => {
  const { settings } = await writeCertificates(await temporaryFolder());
  const leader = await (await clusterOfNodes(settings)).broker();
  const isEncrypted = true;
  const tunnel = await tunnelTo(leader, {}, { isEncrypted });
  expect((await tunnel.send('orders', 'x')).code).toBe(ResponseCode.success);
  await expect(tunnelTo(leader)).rejects.toThrow('The broker requires TLS');

  const [cert, key] = [await readFile(settings.tlsCert), await readFile(settings.tlsKey)];
  const relay = createTlsServer({ cert, key }, (near) => {
    const far = connectTls({ ...parseAddress(leader.address), rejectUnauthorized: false });
    for (const [from, to] of [
      [near, far],
      [far, near],
    ])
      from.on('error', () => to.destroy()).pipe(to);
  });
  await once(relay.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void relay.close());
  const address = `127.0.0.1:${(relay.address() as AddressInfo).port}`;
  await expect(tunnelTo({ ...leader, address }, {}, { isEncrypted })).rejects.toThrow('ends the TLS session');
});

test('while TLS is being introduced, a node with a certificate reaches one without, encrypted', async () => {
  const tunnel = await tunnelTo(await (await clusterOfNodes()).broker(), {}, { isEncrypted: true });
  expect((await tunnel.send('orders', 'x')).code).toBe(ResponseCode.success);
});

test('a leader of the earlier release is named as the reason, until its successor takes the calls', async () => {
  const old = await import(pathToFileURL(join(await builtRelease(EARLIER_RELEASE), 'broker.js')).href);
  const cluster = await clusterOfNodes();
  const leader = await old.startBroker({
    port: 0,
    nats: cluster.nats.urls,
    natsReplicas: 1,
    logLevel: 'silent',
  });
  onTestFinished(() => leader.close());
  await clientsOf(leader).producer.send({ topic: 'orders', body: 'old' });
  const { call } = (await cluster.broker()).caller();
  expect(await call(shard, 'describeTopic', { topic: 'orders' })).toMatchObject({
    code: 'UNAVAILABLE',
    message: expect.stringContaining(
      `${leader.address}: its release takes no forwarded calls, so upgrade it`,
    ),
  });
  await leader.close();
  await expect.poll(() => call(shard, 'describeTopic', { topic: 'orders' })).toHaveProperty('response');
});
