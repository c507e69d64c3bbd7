import type { Disk } from '../../store/disk.ts';

const BOUNDS_SECONDS = [
  0.0005,
  0.001,
  0.0025,
  0.005,
  0.01,
  0.025,
  0.05,
  0.1,
  0.25,
  0.5,
  1,
  2.5,
  10,
  Infinity,
];

/** Counts syncs by how long they took. It needs no metrics library, so that a start need not load one. */
export class SyncTimes {
  /** Each counts the syncs that took at most its bound. */
  readonly buckets = BOUNDS_SECONDS.map((boundSeconds) => ({ boundSeconds, count: 0 }));
  totalSeconds = 0;

  /** The same disk, with its syncs timed. */
  timed(disk: Disk): Disk {
    const open: Disk['open'] = async (path, mode) => {
      const file = await disk.open(path, mode);
      const timed = { ...file, sync: () => this.#time(() => file.sync()) };
      if (mode !== 'write-through') return timed;
      return { ...timed, write: (bytes, fileOffset) => this.#time(() => file.write(bytes, fileOffset)) };
    };
    return { ...disk, open };
  }

  async #time(sync: () => Promise<void>): Promise<void> {
    const startedAtMs = performance.now();
    try {
      await sync();
    } finally {
      const seconds = (performance.now() - startedAtMs) / 1000;
      this.totalSeconds += seconds;
      for (const bucket of this.buckets) if (seconds <= bucket.boundSeconds) bucket.count++;
    }
  }
}
