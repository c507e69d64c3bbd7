import { describe, expect, test } from 'vitest';
import { ORDERINGS, stage } from '../../support/stage.ts';

describe.each(ORDERINGS)('isConnected, by %s', (ordering) => {
  test('is true from the end of start to the call of close, also while paused', async () => {
    const { consumer } = await stage(null);
    const member = consumer({ ordering });
    const states = [member.isConnected];
    const starting = member.start(() => {});
    states.push(member.isConnected);
    await starting;
    states.push(member.isConnected);
    member.pause();
    states.push(member.isConnected);
    const closing = member.close();
    states.push(member.isConnected);
    await closing;
    expect([...states, member.isConnected]).toEqual([false, false, true, true, false, false]);
  });

  test('follows a broker that stops and returns, long before the lease would end', async () => {
    const { consume, stopBroker, restartBroker } = await stage();
    const member = await consume('one', { ordering, leaseMs: 600_000 });
    await stopBroker();
    await expect.poll(() => member.isConnected).toBe(false);
    await restartBroker();
    await expect.poll(() => member.isConnected).toBe(true);
  });

  test('follows a broker that falls silent with its sockets open', async () => {
    const { consume, proxy } = await stage();
    const member = await consume('one', { ordering, leaseMs: 500 });
    proxy.stall();
    await expect.poll(() => member.isConnected).toBe(false);
    proxy.resume();
    await expect.poll(() => member.isConnected).toBe(true);
  });
});
