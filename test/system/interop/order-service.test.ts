import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { testBroker } from '../../support/broker.ts';
import { Child } from '../../support/child.ts';
import { useEntries } from './support/entries.ts';

const PROGRAM = fileURLToPath(new URL('../../../examples/order-service/main.ts', import.meta.url));

const database = useEntries();

test('the example takes requests while the broker is away, and its ledger is exact after a kill', async () => {
  const broker = await testBroker();
  const env = { ...process.env, NAMESRV_ADDR: broker.address, DATABASE_URL: database.url, PORT: '0' };
  async function start() {
    const child = new Child(process.execPath, ['--import', 'tsx', PROGRAM], { env });
    onTestFinished(() => child.kill());
    const origin = (await child.waitForLine(/^Listening/)).split(' ').at(-1);
    const post = async (path) => (await fetch(`${origin}/orders/${path}`, { method: 'POST' })).status;
    return { child, post };
  }
  const ledger = async () =>
    (await database.pool.query('SELECT * FROM ledger ORDER BY line')).rows.map(
      ({ order_id, event, cents }) => `${order_id} ${event} ${cents}`,
    );

  const first = await start();
  expect(await first.post('17/created?cents=4200')).toBe(204);
  await expect.poll(ledger).toEqual(['17 created 0']);
  await broker.close();
  expect(await first.post('17/refunded?cents=4200')).toBe(409);
  expect(await first.post('17/paid?cents=4200')).toBe(204);
  expect(await first.post('17/paid?cents=4200')).toBe(409);
  expect(await first.post('17/lost?cents=4200')).toBe(404);
  await first.child.kill();

  await broker.restart();
  const second = await start();
  expect(await second.post('17/refunded?cents=4200')).toBe(204);
  await expect.poll(ledger).toEqual(['17 created 0', '17 paid 4200', '17 refunded -4200']);
  second.child.signal('SIGTERM');
  expect(await second.child.exited).toBe(0);
});
