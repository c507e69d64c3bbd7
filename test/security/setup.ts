import { onTestFinished } from 'vitest';
import { Connection } from '../../src/client/transport/connection.ts';
import { Admin, Producer, PushConsumer } from '../../src/index.ts';
import { testBroker } from '../support/broker.ts';

export const credentialsOf = (accessKey) => ({ accessKey, secretKey: `the secret of ${accessKey}` });

export function closedAfterTest<Client extends { close(): unknown }>(client: Client) {
  onTestFinished(async () => void (await client.close()));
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
    let connection;
    return {
      admin: closedAfterTest(new Admin(clientOptions)),
      producer: closedAfterTest(new Producer(clientOptions)),
      consumer: (consumer) =>
        closedAfterTest(new PushConsumer({ ...clientOptions, onNotice() {}, ...consumer })),
      /** Gives the response, be it a refusal. */
      ask: (code, fields = {}, body?) =>
        (connection ??= closedAfterTest(new Connection(broker.address, clientOptions, () => {}))).exchange(
          { code, fields, body: body && Buffer.from(JSON.stringify(body)) },
          { timeoutMs: 30_000 },
        ),
    };
  };
  return { ...broker, as };
}
