// Every copy that the broker makes of a message names the record that the message began as.
import { expect, test } from 'vitest';
import { originOf } from '../../../src/model/origin.ts';
import { RequestCode } from '../../../src/protocol/remoting/codes.ts';
import { stored } from '../../client/producer/stored.ts';
import { rawClient } from '../../support/raw-client.ts';
import { failOn, group, stage, topic } from '../../support/stage.ts';

const deadLetters = `%DLQ%${group}`;

test('a delayed message keeps one origin through its release, its dead letter and its redrive', async () => {
  const { nameServer, admin, send, consume } = await stage({ queues: 1 });
  const member = await consume(
    'one',
    { retry: { maxAttempts: 1, onExhausted: 'dead-letter' } },
    failOn('A1'),
  );
  const [sent] = await send(['A1'], { delayMs: 50 });
  await expect.poll(async () => (await admin.listDeadLetters({ group })).total).toBe(1);
  await member.close();
  await admin.redriveDeadLetters({ group });

  const [released, redriven] = await stored(nameServer, topic, group);
  const [letter] = await stored(nameServer, deadLetters);
  expect(originOf(released)?.position).toBe(Number(sent.position));
  expect(originOf(released)?.storedAtMs).toBeLessThan(released.storedAtMs);
  expect([letter, redriven].map(originOf)).toEqual([originOf(released), originOf(released)]);
});

test('what a stock consumer sends back names the message that it was given', async () => {
  const { nameServer, send } = await stage({ queues: 1 });
  await send(['A1']);
  const [first] = await stored(nameServer, topic);
  await rawClient(nameServer).ask(RequestCode.sendBack, { group, offset: first.position, delayLevel: -1 });

  const [letter] = await stored(nameServer, deadLetters);
  expect(originOf(first)).toBeUndefined();
  expect(originOf(letter)).toEqual({ position: first.position, storedAtMs: first.storedAtMs });
});
