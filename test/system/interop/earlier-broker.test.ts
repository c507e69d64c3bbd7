import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { clientsOf } from '../../support/clients.ts';
import { builtRelease, EARLIER_RELEASE } from './support/release.ts';

test('no reset, dry or real, reaches a broker that would drop what is unfinished', async () => {
  const { startBroker } = await import(
    pathToFileURL(join(await builtRelease(EARLIER_RELEASE), 'broker.js')).href
  );
  await using broker = await startBroker({ port: 0 });
  const { admin, producer, consume, progress } = clientsOf(broker.address);
  const [topic, group] = ['orders', 'billing'];
  await (await consume({ group, topic })).close();
  await producer.send({ topic, body: 'unpaid' });

  for (const options of [{ to: 'last', dryRun: true }, { to: new Date(Date.now() + 60_000) }] as const) {
    await expect(admin.resetGroup({ group, topic, ...options })).rejects.toMatchObject({
      code: 'UNSUPPORTED',
      message: expect.stringContaining('Nothing was reset'),
    });
  }
  expect(await progress(group)).toMatchObject({ lag: 1 });
});
