import { expect, test } from 'vitest';
import { BatchBuilder } from '../../src/store/batch-builder.ts';
import { DataFolder } from '../../src/store/data-folder.ts';
import { Store } from '../../src/store/store.ts';
import { errno, SimulatedDisk } from './world/disk.ts';
import { World } from './world/world.ts';

function append(store: Store): Promise<void> {
  const batch = new BatchBuilder(store.end.position, 0);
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
      const open = async () =>
        Store.open(await DataFolder.open(disk, '/data'), {
          flush: 'sync',
          segmentBytes: 65_536,
          reporter: { warn() {} },
        });
      const failing = await open();
      disk.beforeChange = (operation) => {
        if (operation.startsWith('sync')) throw errno('EIO', operation);
      };
      await expect(append(failing)).rejects.toThrow('EIO');
      disk.beforeChange = undefined;

      const restarted = await open();
      await append(restarted);
      disk.losePower();

      expect((await open()).end.position).toBe(restarted.end.position);
    });
    expect(world.problems).toEqual([]);
  },
);
