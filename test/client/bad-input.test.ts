import { once } from 'node:events';
import { type AddressInfo, connect, createServer } from 'node:net';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { Admin, OrderMqError, Producer, PullConsumer, PushConsumer } from '../../src/index.ts';
import { parseAddress } from '../../src/model/address.ts';
import { encodeFrameHead, type Frame, FrameReader } from '../../src/protocol/remoting/frame.ts';
import { withWrongValue, wrongValue } from '../server/remoting/wrong-requests.ts';
import { testBroker } from '../support/broker.ts';
import { seeded } from '../support/seeded.ts';

/** What happens to one reply, after `skip` others have passed. */
const lies = fc.record({
  skip: fc.nat(4),
  kind: fc.constantFrom('value', 'value', 'value', 'value', 'whole', 'field', 'code', 'cut'),
  place: fc.nat(),
  value: wrongValue,
});

function distorted(frame: Frame, { kind, place, value }): Frame {
  const { body, fields } = frame;
  if (kind === 'code') return { ...frame, code: place % 30 };
  if (kind === 'cut') return { ...frame, body: body.subarray(0, place % (body.length + 1)) };
  if (kind === 'field') return { ...frame, fields: withWrongValue(fields, place, JSON.stringify(value)) };
  if (kind === 'whole') return { ...frame, body: Buffer.from(JSON.stringify(value) ?? '') };
  // No text goes into a route, where it could become an address for the client to dial.
  const wrong = body.includes('brokerAddrs') && typeof value === 'string' ? null : value;
  const rewrite = (json) =>
    Buffer.from(
      JSON.stringify(withWrongValue(JSON.parse(json.toString().replace('{0:', '{"0":')), place, wrong)),
    );
  if (body.includes('{') && body[0] === 0x7b) return { ...frame, body: rewrite(body) };
  if (body[4] === 0x7b && body[0] === 0 && place % 2 === 0) {
    const end = 4 + body.readUInt32BE(0);
    const summary = rewrite(body.subarray(4, end));
    const head = Buffer.alloc(4);
    head.writeUInt32BE(summary.length);
    return { ...frame, body: Buffer.concat([head, summary, body.subarray(end)]) };
  }
  return { ...frame, body: Buffer.from(body.map((byte, at) => (at === place % body.length ? ~byte : byte))) };
}

/** A server that gets its answers from a real broker, and spoils one of them. */
async function lyingServer() {
  const liar = { address: '', brokerAddress: '', lie: undefined as any };
  const server = createServer({ noDelay: true }, (client) => {
    const upstream = connect({ ...parseAddress(liar.brokerAddress), noDelay: true });
    const reader = new FrameReader();
    client
      .on('error', () => {})
      .on('close', () => upstream.destroy())
      .pipe(upstream);
    upstream
      .on('error', () => {})
      .on('close', () => client.destroy())
      .on('data', (chunk) => {
        reader.push(chunk);
        for (let frame = reader.next(); frame; frame = reader.next()) {
          const sent = liar.lie && liar.lie.skip-- === 0 ? distorted(frame, liar.lie) : frame;
          client.write(Buffer.concat([encodeFrameHead(sent), sent.body]));
        }
      });
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  liar.address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  liar.brokerAddress = (await testBroker({ advertise: liar.address, flush: 'async' })).address;
  return liar;
}

async function consume(nameServer, group, ordering) {
  await using consumer = new PushConsumer({
    nameServer,
    group,
    topic: 't',
    ordering,
    onNotice() {},
    onError() {},
    leaseMs: 1000,
  });
  // A lie may cost the messages for as long as it likes, so the wait for them is only a chance.
  await new Promise((resolve, reject) => {
    consumer.start(resolve).then(() => setTimeout(resolve, 200), reject);
  });
}

const ref = { group: 'g', topic: 't' };
const asAdmin = (use) => async (nameServer) => {
  await using admin = new Admin({ nameServer, timeoutMs: 300 });
  await use(admin);
};
const USES = {
  async send(nameServer) {
    await using producer = new Producer({ nameServer, sendTimeoutMs: 300 });
    await producer.send({ topic: 'sent', key: 'k', body: 'x' });
  },
  async pull(nameServer, group) {
    await using consumer = new PullConsumer({ nameServer, group });
    for (const queue of await consumer.queues('t'))
      await consumer.pull(queue, (await consumer.committed(queue)) ?? 0, { waitMs: 0 });
  },
  consumeByKey: (nameServer, group) => consume(nameServer, group, 'key'),
  consumeByQueue: (nameServer, group) => consume(nameServer, group, 'queue'),
  describe: asAdmin(async (admin) => [await admin.describeTopic('t'), await admin.describeGroup('g')]),
  list: asAdmin(async (admin) => [await admin.listTopics(), await admin.listGroups()]),
  keys: asAdmin(async (admin) => [await admin.explainKey({ ...ref, key: 'k' }), await admin.listKeys(ref)]),
  messages: asAdmin(async (admin) => [
    await admin.findMessages({ topic: 't', key: 'k' }),
    await admin.listDeadLetters({ group: 'g' }),
  ]),
};

test.for(Object.keys(USES))(
  '%s: a wrong answer ends in a result or an OrderMqError',
  { timeout: 600_000 },
  async (name) => {
    const liar = await lyingServer();
    await using admin = new Admin({ nameServer: liar.address });
    await using producer = new Producer({ nameServer: liar.address });
    await admin.createTopic('t', { queues: 1 });
    await producer.send({ topic: 't', key: 'k', body: 'x' });
    await admin.resetGroup({ ...ref, to: 'first' });

    let runCount = 0;
    const property = fc.asyncProperty(lies, async (lie) => {
      liar.lie = { ...lie };
      await USES[name](liar.address, `group-${++runCount}`).catch((error) => {
        if (!(error instanceof OrderMqError)) throw error;
      });
      liar.lie = undefined;
    });
    await fc.assert(property, { ...seeded(25), timeout: 45_000 });
    expect(runCount).toBeGreaterThan(0);
  },
);
