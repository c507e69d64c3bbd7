import { RequestCode } from '../../src/protocol/remoting/codes.ts';
import { rawClient } from './raw-client.ts';

/** Announces a stock broadcasting consumer of the topic, until the test ends. */
export async function announceBroadcaster(address: string, topic: string) {
  const consumer = {
    groupName: 'caches',
    consumeType: 'CONSUME_PASSIVELY',
    messageModel: 'BROADCASTING',
    subscriptionDataSet: [{ topic, subString: '*' }],
  };
  await rawClient(address).ask(
    RequestCode.heartbeat,
    {},
    { clientID: 'cache-1', consumerDataSet: [consumer] },
  );
}
