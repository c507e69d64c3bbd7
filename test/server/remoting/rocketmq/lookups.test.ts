import { expect, test } from 'vitest';
import { javaHash } from '../../../../src/model/java-hash.ts';
import { RequestCode } from '../../../../src/protocol/remoting/codes.ts';
import { rawClient } from '../../../support/raw-client.ts';
import { stage, topic } from '../../../support/stage.ts';

test('a newer message whose id has the same hash does not hide the one that is wanted', async () => {
  const { nameServer, admin } = await stage();
  const { ask } = rawClient(nameServer);
  expect(javaHash('Aa')).toBe(javaHash('BB'));
  for (const id of ['Aa', 'BB'])
    await ask(RequestCode.send, { topic, properties: `UNIQ_KEY\u0001${id}` }, Buffer.from(id));

  expect(await admin.findMessages({ topic, id: 'Aa', limit: 1 })).toMatchObject([{ id: 'Aa' }]);
});
