import { once } from 'node:events';
import { request } from 'node:http';
import { request as secureRequest } from 'node:https';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished } from 'vitest';
import { startBroker } from '../../../src/broker.ts';
import { Admin, Producer, PushConsumer } from '../../../src/index.ts';

export const ROOT = { accessKey: 'root', secretKey: 'root: 密码 secret' };
export const VIEWER = { accessKey: 'viewer', secretKey: 'viewer-secret' };
export const ACCOUNTS = [
  { ...ROOT, admin: true },
  { ...VIEWER, topics: { orders: ['read'] }, groups: { billing: ['read'] } },
];

export function basic({ accessKey, secretKey }) {
  return { authorization: `Basic ${Buffer.from(`${accessKey}:${secretKey}`).toString('base64')}` };
}

/** Unlike `fetch`, this sends any header and any path as they are given. */
export async function httpRequest(address, path, { body, tls, ...options } = {}) {
  const [host, port] = address.split(':');
  const outgoing = (tls ? secureRequest : request)({
    host,
    port,
    path,
    agent: false,
    ...options,
    ...tls,
  }).end(body);
  const [response] = await once(outgoing, 'response');
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

/** A broker with an HTTP port, and clients that may do everything. All are closed after the test. */
export async function stage(options = {}) {
  const broker = await startBroker({ port: 0, httpPort: 0, logLevel: 'error', ...options });
  onTestFinished(() => broker.close());
  const closing = (client) => (onTestFinished(() => client.close()), client);
  const client = { nameServer: broker.address, credentials: options.accounts && ROOT };
  const admin = closing(new Admin(client));
  const producer = closing(new Producer(client));
  const http = (path, init) => httpRequest(broker.httpAddress, path, init);

  return {
    broker,
    admin,
    producer,
    http,
    get: async (name, fields = {}, headers = {}) =>
      JSON.parse((await http(`/api/${name}?${new URLSearchParams(fields).toString()}`, { headers })).text),
    post: (name, fields, headers = {}) =>
      http(`/api/${name}`, {
        method: 'POST',
        headers: { 'content-type': 'application/json', ...headers },
        body: JSON.stringify(fields),
      }),
    sendOrder: (key, topic = 'orders') =>
      Promise.all(['created', 'paid', 'shipped'].map((tag) => producer.send({ topic, key, tag, body: tag }))),
    /** Parks a lane at its first failure, unless `consumerOptions` say otherwise. */
    async consume(group, handler, consumerOptions = {}) {
      const defaults = { topic: 'orders', retry: { maxAttempts: 1 }, onNotice() {} };
      const consumer = closing(new PushConsumer({ ...client, group, ...defaults, ...consumerOptions }));
      await consumer.start(handler);
      return consumer;
    },
    /** Waits until the group's first subscription looks like `expected`. */
    reaches: (group, expected) =>
      expect.poll(async () => (await admin.describeGroup(group)).topics[0]).toMatchObject(expected),
  };
}

export function declinePayments({ tag }) {
  if (tag === 'paid') throw new Error('card declined');
}

export const DEAD_LETTERING = { retry: { maxAttempts: 1, onExhausted: 'dead-letter' } };
