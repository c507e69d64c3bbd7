import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { measureDrain, measureSend } from '../../src/cli/bench/workloads.ts';
import { testBroker } from '../support/broker.ts';
import { CLI } from '../support/broker-process.ts';
import { clientsOf } from '../support/clients.ts';

test('bench reports each measurement, and leaves nothing behind', async () => {
  const { address } = await testBroker();
  const args = [CLI, 'bench', '-n', address, '--messages', '2000', '--json'];
  const { stdout } = await promisify(execFile)(process.execPath, args);

  const results = stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
  const works = ['send', 'drain by queue', 'drain by key', 'send to handler, p50', 'send to handler, p99'];
  expect(results.filter(({ value }) => value > 0).map(({ work }) => work)).toEqual(works);
  const { admin } = clientsOf(address);
  expect([await admin.listTopics(), await admin.listGroups()]).toEqual([[], []]);
});

test('a drain fails when a key comes out of order', async () => {
  const load = {
    client: { nameServer: (await testBroker()).address },
    topic: 't',
    messages: 10,
    keys: 2,
    bodyBytes: 16,
  };
  await measureSend(load, 4);
  await measureSend(load, 4);
  await expect(measureDrain({ ...load, messages: 20 }, { group: 'g' })).rejects.toThrow(/out of order/);
});
