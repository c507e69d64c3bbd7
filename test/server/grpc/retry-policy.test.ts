import { expect, test } from 'vitest';
import { Admin } from '../../../src/index.ts';
import { testShards } from '../../client/admin/shards.ts';
import { group, topic } from '../../support/stage.ts';
import { closedAfterTest } from '../security/setup.ts';
import { receiving } from './receiver.ts';

const DEFAULT = { delayMs: 100, maxDelayMs: 30_000, onExhausted: 'park' };

test('a policy that is set before the first member outlasts a restart, and dead letters can be redriven', async () => {
  const { ann, admin, send, restartBroker } = await receiving();
  await admin.configureGroup(group, { retry: { maxAttempts: 2, delayMs: 0, onExhausted: 'dead-letter' } });
  await restartBroker();
  await send(['a1', 'a2']);

  await ann.fail(await ann.next());
  await ann.fail(await ann.next());
  const second = await ann.next();
  expect(second.name).toBe('a2');
  await ann.ack(second);
  expect(await admin.redriveDeadLetters({ group })).toEqual({ count: 1 });
  expect(await ann.next()).toMatchObject({ name: 'a1', attempt: 1 });
});

test('a running member gets a new policy, and an operator can retry and skip what it parks', async () => {
  const { ann, admin, send, explain } = await receiving();
  const lane = { group, topic, key: 'a' };
  await send(['a1', 'a2']);
  const first = await ann.next();
  expect((await admin.describeGroup(group)).retry).toEqual(DEFAULT);

  await admin.configureGroup(group, { retry: { maxAttempts: 1 } });
  await ann.fail(first);
  expect(await explain('a')).toMatchObject({ state: 'parked', attempts: 1 });
  await admin.retryKey(lane);
  await ann.fail(await ann.next());
  await admin.skipKey({ ...lane, position: (await explain('a')).head.position });
  expect((await ann.next()).name).toBe('a2');
});

test('a policy is checked, is set on every shard, shows where they differ, and goes with its group', async () => {
  const { nameServer, shards } = await testShards(['a', 'b']);
  const [admin, second] = [nameServer, shards[1].address].map((address) =>
    closedAfterTest(new Admin({ nameServer: address })),
  );
  await expect(admin.configureGroup(group, {} as never)).rejects.toThrow('needs retry');
  await expect(admin.configureGroup(group, { retry: { maxAttempts: 0 } })).rejects.toThrow('maxAttempts');

  await admin.configureGroup(group, { retry: { maxAttempts: 3 } });
  const retry = { ...DEFAULT, maxAttempts: 3 };
  expect((await second.describeGroup(group)).retry).toEqual(retry);
  expect((await admin.describeGroup(group)).retryDiffers).toBeUndefined();
  await second.configureGroup(group, { retry: {} });
  expect(await admin.describeGroup(group)).toMatchObject({ retry, retryDiffers: true });
  await second.deleteGroup(group);
  expect(await admin.describeGroup(group)).toMatchObject({ retry, retryDiffers: true });

  await admin.deleteGroup(group);
  expect(await admin.listGroups()).toEqual([]);
});
