import { expect, test } from 'vitest';
import { clientsOf } from '../support/clients.ts';
import { testSetup } from './run.ts';
import { startOnTerminal } from './terminal.ts';

const [topic, group] = ['orders', 'billing'];

test('keys are skipped into the dead letters, retried and replayed, and a purge takes what it showed', async () => {
  const { nameServer, admin, producer } = await testSetup();
  const start = (line: string) => startOnTerminal(nameServer, ...line.split(' '), '--group', group);
  const screenOf = async (line: string) => (await start(line).ended).screen;
  await Promise.all(['a', 'a', 'b'].map((key) => producer.send({ topic, key, body: 'paid' })));
  const consumer = await clientsOf(nameServer).consume({ group, topic, retry: { maxAttempts: 1 } }, () =>
    Promise.reject(new Error('declined')),
  );
  await expect.poll(() => admin.listKeyErrors({ group, topic })).toMatchObject({ parked: 2 });
  await consumer.close();

  const [errors, skip] = await Promise.all([
    screenOf('key errors orders'),
    start('key skip orders a --dead-letter').answer('y\n'),
  ]);
  expect(errors).toMatch(/\d +0 +declined/);
  expect(skip.screen).toMatch(/It goes to the dead letters[^]*Skipped the message/);

  const purge = start('dlq purge --key a');
  await purge.question();
  const { head } = await admin.explainKey({ group, topic, key: 'a' });
  await admin.skipKey({ group, topic, key: 'a', position: head.position, deadLetter: true });
  const [purged, retried, replayed] = await Promise.all([
    purge.answer('y\n'),
    screenOf('key retry orders --all --error declined'),
    start('key replay orders a --from first').answer('y\n'),
  ]);
  expect(purged.screen).toMatch(/discards 1 dead letter of[^]*Purged 1 dead letter of .* with the /);
  expect(retried).toBe('Trying 1 key again.\n');
  expect(replayed.screen).toContain('Replayed 2 messages.');
  expect(await admin.listDeadLetters({ group })).toMatchObject({ total: 1 });
});
