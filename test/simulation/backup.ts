import { restoreDataFolder } from '../../src/server/offline/data-folder-tools.ts';
import { Survey } from '../../src/server/offline/survey.ts';
import type { Machine } from './brokers.ts';
import type { Cast } from './cast.ts';
import type { Bookmark } from './tape.ts';
import type { Files } from './world/disk.ts';
import { mountNewDisk } from './world/local-disk.ts';
import { sleep, world } from './world/world.ts';

/** A copy of a sole broker's folder. Its clients are never told that it has been put back. */
export class Backup {
  readonly #cast: Cast;
  readonly #machine: Machine;
  readonly #files: Files;
  readonly #bookmark: Bookmark;
  #uses = 0;

  /** Either way that the manual names: a snapshot under the running broker, or a copy of the stopped one's. */
  static async take(cast: Cast): Promise<Backup> {
    const machine = cast.brokers.machines[0]!;
    const state = machine.shard?.state;
    world.note('backup');
    if (state && [...state.timers.snapshot()].length > 0) world.note('backup has delayed messages');
    if (cast.plan.groups.some(({ name }) => state?.deadLetters.countOf(name)))
      world.note('backup has dead letters');
    let backup = world.random.chance(0.6) ? new Backup(cast, machine) : undefined;
    if (!backup) await machine.whileDown(async () => void (backup = new Backup(cast, machine)));
    return backup!;
  }

  private constructor(cast: Cast, machine: Machine) {
    this.#cast = cast;
    this.#machine = machine;
    this.#files = machine.disk.copyOf('/data');
    this.#bookmark = cast.tape.bookmark();
  }

  /** With `restore`, or by copying its files. */
  async putBack(): Promise<void> {
    const { random } = world;
    const { tape, plan } = this.#cast;
    await this.#machine.whileDown(async () => {
      const restored = random.chance(0.5) ? await this.#restore() : undefined;
      const leaseMs = Math.max(...plan.groups.map((group) => group.leaseMs));
      const downMs = random.pick([20, leaseMs]);
      await sleep(downMs);
      world.note(`${restored ? 'restore' : 'rollback'}${this.#uses++ > 0 ? ' of one backup again' : ''}`);
      this.#machine.disk.erase();
      this.#machine.disk.copyIn('/data', restored?.files ?? this.#files);
      tape.goBackTo(this.#bookmark, leaseMs - downMs);
      if (!restored) return;
      tape.cutAt(restored.end);
      tape.record(restored.checkpoint);
    });
  }

  async #restore(): Promise<{ files: Files; end: number; checkpoint: Buffer }> {
    const disk = mountNewDisk();
    disk.copyIn('/backup', this.#files);
    const survey = new Survey(disk, '/backup');
    await survey.run();
    await restoreDataFolder('/backup', '/data');
    const files = disk.copyOf('/data');
    const lastSegment = [...files.keys()]
      .filter((path) => path.endsWith('.log'))
      .sort()
      .at(-1)!;
    return { files, end: survey.end, checkpoint: files.get(lastSegment)! };
  }
}
