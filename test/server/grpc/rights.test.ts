import { afterAll, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { type Broker, startBroker } from '../../../src/broker.ts';
import { v2 } from '../../../src/protocol/grpc/generated/rocketmq.js';
import { METHOD_NAMES, type MethodName } from '../../../src/protocol/grpc/methods.ts';
import { RPCS } from '../../../src/server/grpc/rpcs.ts';
import {
  authorizationOf,
  grpcClient,
  type GrpcClientOptions,
  signatureOf,
} from '../../support/grpc-client.ts';
import { plausibleRequests } from './requests.ts';
import { producerSettings } from './support.ts';

const { Code } = v2;
const secretKey = 'a long secret';

/** By access key. */
const RIGHTS = {
  nothing: {},
  elsewhere: { topics: { 'other*': ['admin'] }, groups: { 'other*': ['admin'] } },
  writer: { topics: { orders: ['write'] } },
  reader: { topics: { orders: ['read'] } },
  watcher: { topics: { orders: ['read'] }, groups: { billing: ['read'] } },
  'member/only': { groups: { billing: ['write'] } },
  consumer: { topics: { orders: ['read'] }, groups: { billing: ['write'] } },
};
const EVERYONE = Object.keys(RIGHTS);
/** These only ever refuse. */
const UNSUPPORTED = ['PullMessage', 'GetOffset', 'UpdateOffset', 'QueryOffset', 'SyncLiteSubscription'];

const ALLOWED: Record<string, string[]> = {
  QueryRoute: ['writer', 'reader', 'watcher', 'consumer'],
  QueryAssignment: ['consumer'],
  Telemetry: ['consumer'],
  Heartbeat: ['member/only', 'consumer'],
  NotifyClientTermination: ['member/only', 'consumer'],
  SendMessage: ['writer'],
  EndTransaction: ['writer'],
  RecallMessage: ['writer'],
  ReceiveMessage: ['consumer'],
  AckMessage: ['consumer'],
  ChangeInvisibleDuration: ['consumer'],
  ForwardMessageToDeadLetterQueue: ['consumer'],
  ...Object.fromEntries(UNSUPPORTED.map((name) => [name, EVERYONE])),
};

let broker: Broker;
beforeAll(async () => {
  const accounts = Object.entries(RIGHTS).map(([accessKey, rights]) => ({ accessKey, secretKey, ...rights }));
  broker = await startBroker({ port: 0, logLevel: 'error', accounts: accounts as never });
});
afterAll(() => broker.close());

const as = (accessKey: string, options: GrpcClientOptions = {}) =>
  grpcClient(broker.address, { account: { accessKey, secretKey }, ...options });

function watch(name: MethodName) {
  const run = vi.spyOn(RPCS[name], 'run');
  onTestFinished(() => run.mockRestore());
  return run;
}

/** Whether the method's work was begun, and the status. */
async function attempt(client, name: MethodName, request: object = plausibleRequests()[name]) {
  const run = watch(name).mockClear();
  const replies = await client.stream(name, request);
  return { hasRun: run.mock.calls.length > 0, code: replies.find(({ status }) => status)?.status.code };
}

test('every method of the service has its rule here', () => {
  expect(Object.keys(ALLOWED).sort()).toEqual([...METHOD_NAMES].sort());
});

test.for(METHOD_NAMES)('%s is not served without a true signature', async (name) => {
  const [accessKey] = ALLOWED[name];
  const signature = signatureOf(secretKey);
  for (const headers of [
    { authorization: undefined },
    { authorization: authorizationOf('', signatureOf('')) },
    { authorization: authorizationOf('unknown', signature) },
    { authorization: authorizationOf(accessKey, signatureOf('another secret')) },
    { authorization: authorizationOf(accessKey, signature.slice(0, -2)) },
    { authorization: authorizationOf(accessKey, signatureOf(secretKey, '')), 'x-mq-date-time': undefined },
    { 'x-mq-date-time': '20270101T000000Z' },
  ]) {
    expect(await attempt(as(accessKey, { headers }), name)).toEqual({
      hasRun: false,
      code: Code.UNAUTHORIZED,
    });
  }
});

test.for(METHOD_NAMES)('%s is served only with its rights', async (name) => {
  for (const accessKey of EVERYONE) {
    const outcome = await attempt(as(accessKey), name);
    if (!ALLOWED[name].includes(accessKey))
      expect(outcome, accessKey).toEqual({ hasRun: false, code: Code.FORBIDDEN });
    else if (UNSUPPORTED.includes(name)) expect(outcome.code, accessKey).toBe(Code.NOT_IMPLEMENTED);
    else expect(outcome.hasRun, accessKey).toBe(true);
  }
});

test('settings need a right on each topic, every time, and a namespace is part of the name', async () => {
  const telemetry = as('writer').telemetry(producerSettings);
  expect((await telemetry.next())?.status?.code).toBe(Code.OK);
  const topics = [{ name: 'orders' }, { resourceNamespace: 'eu', name: 'orders' }];
  telemetry.call.write({ settings: { ...producerSettings, publishing: { topics } } });
  expect((await telemetry.next())?.status).toMatchObject({
    code: Code.FORBIDDEN,
    message: 'The account "writer" lacks the right "write" on the topic "eu%orders"',
  });
  expect(await telemetry.next()).toBeUndefined();
});

test('each client’s spelling of a signature is understood', async () => {
  const date = '2026-01-01T00:00:00.123456789Z';
  const signature = signatureOf(secretKey, date);
  for (const authorization of [
    authorizationOf('writer', signature),
    authorizationOf('writer', signature.toLowerCase()),
    authorizationOf('writer//Rocketmq', signature.toLowerCase()),
    authorizationOf('writer/cn-hangzhou/RocketMQ', signature),
  ]) {
    const client = as('writer', { headers: { authorization, 'x-mq-date-time': date } });
    expect((await attempt(client, 'QueryRoute')).code).toBe(Code.OK);
  }
});

test('one account cannot act as another’s client', async () => {
  const owner = as('writer', { clientId: 'shared' });
  const telemetry = owner.telemetry(producerSettings);
  await telemetry.next();
  const run = watch('NotifyClientTermination');
  for (const clientId of ['shared', 'writer/shared'])
    expect((await as('nothing', { clientId }).call('NotifyClientTermination', {})).status?.code).toBe(
      Code.OK,
    );
  telemetry.call.write({ settings: producerSettings });
  expect((await telemetry.next())?.status?.code).toBe(Code.OK);

  await owner.call('NotifyClientTermination', {});
  expect(await telemetry.next()).toBeUndefined();
  expect(run.mock.calls.map(([, call]) => call.client.id)).toEqual([
    'nothing/shared',
    'nothing/writer/shared',
    'writer/shared',
  ]);
});
