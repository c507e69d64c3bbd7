import { onTestFinished } from 'vitest';
import type { BrokerOptions } from '../../../src/broker.ts';
import { call } from '../../../src/client/transport/call.ts';
import { RemotingClient } from '../../../src/client/transport/remoting-client.ts';
import type { ProducerOptions } from '../../../src/index.ts';
import { type ErrorCode, OrderMqError } from '../../../src/model/errors.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { EMPTY_BODY, type Frame } from '../../../src/protocol/remoting/frame.ts';
import { toRefusal } from '../../../src/protocol/remoting/refusal.ts';
import { temporaryFolder, testBroker } from '../../support/broker.ts';
import { replyTo, requestOf, testProxy } from '../../support/proxy.ts';
import { outcome, storedByKey, testProducer } from './stored.ts';

export const TOPIC = 'orders';
export const isBatch = requestOf(RequestCode.sendSequenced);
export const isReceipt = replyTo(RequestCode.sendSequenced);

/** A producer that reaches a broker through a proxy. */
export async function rig(producerOptions: ProducerOptions = {}, brokerOptions: BrokerOptions = {}) {
  const dataDir = await temporaryFolder();
  const proxy = await testProxy();
  const start = async (options: BrokerOptions = { dataDir }) => {
    const started = await testBroker({ ...brokerOptions, ...options, advertise: proxy.address });
    proxy.target = started.address;
    return started;
  };
  let broker = await start();
  const producer = testProducer(proxy.address, producerOptions);
  const cluster = new RemotingClient({ nameServer: proxy.address });
  onTestFinished(() => cluster.close());

  return {
    proxy,
    producer,
    send: (key: string | undefined, body: string | Buffer, options?) =>
      outcome(producer.send({ topic: TOPIC, key, body }, options)),
    bodies: () => storedByKey(proxy.address, TOPIC),
    admin: (name, request) =>
      call(cluster.connectionTo({ name: '', address: broker.address }), name, request, { timeoutMs: 20_000 }),
    stopBroker: async () => {
      proxy.target = undefined;
      await broker.close();
    },
    /** With the same data, unless the options say otherwise. */
    startBroker: async (options?: BrokerOptions) => {
      broker = await start(options);
    },
  };
}

/** The answer `frame`, turned into a refusal. */
export function refusal(frame: Frame, code: ErrorCode, reason = 'No'): Frame {
  return { ...frame, ...toRefusal(new OrderMqError(code, reason)), body: EMPTY_BODY };
}

export const nextTurn = () => new Promise(setImmediate);
