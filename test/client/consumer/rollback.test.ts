import { cp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { restoreDataFolder } from '../../../src/broker.ts';
import { Producer } from '../../../src/index.ts';
import { temporaryFolder } from '../../support/broker.ts';
import { named } from '../../support/ledger.ts';
import { ORDERINGS, stage, topic } from '../../support/stage.ts';

const WAYS_BACK = { copy: (from, to) => cp(from, to, { recursive: true }), restore: restoreDataFolder };

describe.each(ORDERINGS)('ordering by %s', (ordering) => {
  test.for(Object.keys(WAYS_BACK))(
    'a member that outlives a %s of an older folder misses nothing',
    async (way) => {
      const { nameServer, ledger, dataDir, send, consume, gate, progress, stopBroker, restartBroker } =
        await stage({ queues: 1 });
      const backup = join(await temporaryFolder(), 'backup');
      const held = gate();
      await consume('only', { ordering, leaseMs: 1000 }, (name) => name === 'A1' && held.opened);
      await send(['A1']);
      await expect.poll(() => ledger.started()).toEqual(['A1']);
      await stopBroker();
      await cp(dataDir, backup, { recursive: true });
      await restartBroker();
      held.open();
      await send(named('A', 2, 20));
      await expect.poll(async () => (await progress()).lag).toBe(0);

      await stopBroker();
      await rm(dataDir, { recursive: true });
      await WAYS_BACK[way](backup, dataDir);
      await restartBroker();
      await using producer = new Producer({ nameServer });
      await Promise.all(named('A', 21, 50).map((body) => producer.send({ topic, key: 'A', body })));
      await expect.poll(() => ledger.done.slice(20)).toEqual(['A1', ...named('A', 21, 50)]);
    },
  );
});
