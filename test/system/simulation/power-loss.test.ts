import { expect, test } from 'vitest';
import { BatchFlag } from '../../../src/store/batch.ts';
import { BatchBuilder } from '../../../src/store/batch-builder.ts';
import { DataFolder } from '../../../src/store/data-folder.ts';
import { Store } from '../../../src/store/store.ts';
import { errno, SimulatedDisk } from './world/disk.ts';
import { World } from './world/world.ts';

async function open(disk: SimulatedDisk, flush: 'sync' | 'async'): Promise<Store> {
  return Store.open(await DataFolder.open(disk, '/data'), {
    flush,
    segmentBytes: 65_536,
    reporter: { warn() {} },
  });
}

function append(store: Store, flags = 0): Promise<void> {
  const batch = new BatchBuilder(store.end.position, flags);
  batch.addState({ filler: 'x'.repeat(1000) });
  return store.append(batch.seal(store.synced));
}

// The seed decides how much of the failed batch reaches the disk.
test.each([1, 2, 3, 4, 5, 6])(
  'what a restart finds after a failed sync outlasts a power loss (%i)',
  async (seed) => {
    const world = new World(seed);
    await world.run(async () => {
      const disk = new SimulatedDisk(1);
      const failing = await open(disk, 'sync');
      disk.beforeChange = (operation) => {
        if (operation.startsWith('sync')) throw errno('EIO', operation);
      };
      await expect(append(failing)).rejects.toThrow('EIO');
      disk.beforeChange = undefined;

      const restarted = await open(disk, 'sync');
      await append(restarted);
      disk.losePower();

      expect((await open(disk, 'sync')).end.position).toBe(restarted.end.position);
    });
    expect(world.problems).toEqual([]);
  },
);

test.each([1, 2, 3, 4, 5, 6])(
  "under flush: 'async', the checkpoint that frees a segment outlasts it (%i)",
  async (seed) => {
    const world = new World(seed);
    await world.run(async () => {
      const disk = new SimulatedDisk(1);
      const store = await open(disk, 'async');
      await append(store);
      await append(store, BatchFlag.startsSegment | BatchFlag.checkpoint);
      await store.retire(store.sealedSegments[0], []);
      disk.losePower();

      expect((await open(disk, 'async')).end).toEqual(store.end);
    });
    expect(world.problems).toEqual([]);
  },
);
