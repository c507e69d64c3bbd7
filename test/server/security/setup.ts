import { onTestFinished } from 'vitest';
import { Admin, Producer, PushConsumer } from '../../../src/index.ts';
import { testBroker } from '../../support/broker.ts';
import { rawClient } from '../../support/raw-client.ts';

export const credentialsOf = (accessKey) => ({ accessKey, secretKey: `the secret of ${accessKey}` });

export function closedAfterTest<Client extends { close(): Promise<void> }>(client: Client) {
  onTestFinished(() => client.close());
  return client;
}

/** A broker with an account for each entry of `rights`, and the admin `root`. `as(name)` gives its clients. */
export async function guardedBroker(rights, options = {}) {
  const accounts = Object.entries<object>({ root: { admin: true }, ...rights }).map(([name, given]) => ({
    ...credentialsOf(name),
    ...given,
  }));
  const broker = await testBroker({ accounts, ...options });
  const as = (name, credentials = name && credentialsOf(name)) => {
    const clientOptions = { nameServer: broker.address, credentials };
    return {
      admin: closedAfterTest(new Admin(clientOptions)),
      producer: closedAfterTest(new Producer(clientOptions)),
      consumer: (consumer) =>
        closedAfterTest(new PushConsumer({ ...clientOptions, onNotice() {}, ...consumer })),
      ask: rawClient(broker.address, credentials).ask,
    };
  };
  return { ...broker, as };
}
