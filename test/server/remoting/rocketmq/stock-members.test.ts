import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { Connection } from '../../../../src/client/transport/connection.ts';
import { Admin } from '../../../../src/index.ts';
import { RequestCode } from '../../../../src/protocol/remoting/codes.ts';
import { testBrokerProcess } from '../../../support/broker-process.ts';
import { stage } from '../../../support/stage.ts';

function stockConsumer(address: string, clientID: string, topic: string, messageModel?: string) {
  const connection = new Connection(address, {}, () => {});
  onTestFinished(() => connection.close());
  const consumerDataSet = [
    { groupName: 'billing', messageModel, subscriptionDataSet: [{ topic, subString: '*' }] },
  ];
  const body = Buffer.from(JSON.stringify({ clientID, consumerDataSet }));
  return {
    heartbeat: () => connection.request({ code: RequestCode.heartbeat, body }, { timeoutMs: 20_000 }),
    close: () => connection.close(),
  };
}

test.for([
  { cause: 'another topic', id: 'second', topic: 'refunds', code: 'SUBSCRIPTION_CONFLICT' },
  { cause: 'the same client id', id: 'first', topic: 'orders', code: 'DUPLICATE_CLIENT_ID' },
])(
  'a stock consumer with $cause waits, while the broker serves on, until the first leaves',
  async (second) => {
    const { address } = await testBrokerProcess();
    await using admin = new Admin({ nameServer: address });
    const first = stockConsumer(address, 'first', 'orders');
    await first.heartbeat();
    await expect(stockConsumer(address, second.id, second.topic).heartbeat()).rejects.toMatchObject({
      code: second.code,
    });

    // The broker looks at those it has refused ten times a second.
    await sleep(300);
    expect(await admin.describeGroup('billing')).toMatchObject({
      members: [{ id: 'first' }],
      refused: [{ id: second.id }],
    });

    first.close();
    await expect
      .poll(() => admin.describeGroup('billing'))
      .toMatchObject({ members: [{ id: second.id }], refused: [] });
  },
);

test('a broadcasting consumer is given no share of the queues, which nobody would then lock', async () => {
  const { nameServer, send, consume, expectDone } = await stage();
  await stockConsumer(nameServer, 'broadcaster', 'orders', 'BROADCASTING').heartbeat();
  await consume('only', { ordering: 'queue' });
  const names = ['A1', 'B1', 'C1', 'D1'];
  await send(names);
  await expectDone(names);
});
