import { dirname } from 'node:path';
import { type Disk, type DiskFile, type FileMode, syncingEachWrite } from '../../../../src/store/disk.ts';
import { world } from './world.ts';

/** Smaller than any real one, so that even short writes tear. */
const SECTOR_BYTES = 128;
/** In the message of every error that is a fault of the simulation's own making. */
export const INJECTED = 'injected';

export type Files = ReadonlyMap<string, Buffer>;
type Change = { readonly at: number; readonly bytes: Buffer } | { readonly size: number };
/** Paths that come to name a file, or nothing, in one step. */
type Relinking = readonly (readonly [path: string, file: Inode | undefined])[];

class Contents {
  size = 0;
  #bytes = Buffer.alloc(0);

  get bytes(): Buffer {
    return this.#bytes.subarray(0, this.size);
  }

  apply(change: Change): void {
    const size = 'size' in change ? change.size : Math.max(this.size, change.at + change.bytes.length);
    if (size > this.#bytes.length) this.#bytes = Buffer.concat([this.#bytes], 2 * size);
    if (size < this.size) this.#bytes.fill(0, size, this.size);
    if ('bytes' in change) change.bytes.copy(this.#bytes, change.at);
    this.size = size;
  }
}

class Inode {
  cached = new Contents();
  readonly durable = new Contents();
  unsynced: Change[] = [];
  /** Holes take no space. */
  writtenBytes = 0;

  change(change: Change): void {
    this.cached.apply(change);
    this.unsynced.push(change);
  }

  /** Any of the unsynced sectors may have reached the disk, whatever the order they were written in. */
  persistSome(): void {
    const share = world.random.pick([0, 0.5, 0.9, 1]);
    for (const change of this.unsynced.splice(0)) {
      for (const part of 'size' in change ? [change] : sectorsOf(change.at, change.bytes)) {
        if (world.random.chance(share)) this.durable.apply(part);
      }
    }
  }
}

/** A file system that keeps only what POSIX promises. */
export class SimulatedDisk implements Disk {
  latencyMs: number;
  /** What the broker and anything else have left of it. */
  freeBytes: number;
  openFiles = 0;
  /** Called before each change. It may cut the power, or throw. */
  beforeChange: ((operation: string) => void) | undefined;
  readonly #totalBytes: number;
  #files = new Map<string, Inode>();
  readonly #durableFiles = new Map<string, Inode>();
  #unsyncedLinks: Relinking[] = [];

  constructor(latencyMs: number, totalBytes = 2 ** 30) {
    this.freeBytes = this.#totalBytes = totalBytes;
    this.latencyMs = latencyMs;
  }

  losePower(): void {
    for (const relinking of this.#unsyncedLinks.splice(0)) {
      if (world.random.chance(0.5)) relink(this.#durableFiles, relinking);
    }
    this.freeBytes += this.#usedBytes();
    this.#files = new Map(this.#durableFiles);
    for (const file of this.#files.values()) {
      file.persistSome();
      file.cached = new Contents();
      file.cached.apply({ at: 0, bytes: file.durable.bytes });
      file.writtenBytes = Math.min(file.writtenBytes, file.cached.size);
    }
    this.freeBytes -= this.#usedBytes();
  }

  erase(): void {
    this.freeBytes += this.#usedBytes();
    this.#files.clear();
    this.#durableFiles.clear();
    this.#unsyncedLinks = [];
  }

  /** An atomic snapshot of a folder, by paths within it. */
  copyOf(folder: string): Files {
    const inside = [...this.#files].filter(([path]) => path.startsWith(`${folder}/`));
    return new Map(
      inside.map(([path, { cached }]) => [path.slice(folder.length), Buffer.from(cached.bytes)]),
    );
  }

  /** At once, and durably. */
  copyIn(folder: string, files: Files): void {
    for (const [path, bytes] of files) {
      const file = new Inode();
      this.#write(file, bytes, 0);
      for (const change of file.unsynced.splice(0)) file.durable.apply(change);
      this.#files.set(folder + path, file);
      this.#durableFiles.set(folder + path, file);
    }
  }

  async makeDirectory(): Promise<void> {}

  list(directory: string): Promise<string[]> {
    return this.#later(() =>
      [...this.#files.keys()]
        .filter((path) => dirname(path) === directory)
        .map((path) => path.slice(directory.length + 1)),
    );
  }

  open(path: string, mode: FileMode): Promise<DiskFile> {
    const open = () => {
      if (mode !== 'read' && !this.#files.has(path)) this.#relink([[path, new Inode()]]);
      const file = this.#handleOf(this.#fileAt(path), path);
      return mode === 'write-through' ? syncingEachWrite(file) : file;
    };
    return mode === 'read' ? this.#later(open) : this.#change(`open ${path}`, open);
  }

  remove(path: string): Promise<void> {
    return this.#change(`remove ${path}`, () => {
      if (!this.#files.has(path)) return;
      this.freeBytes += this.#fileAt(path).writtenBytes;
      this.#relink([[path, undefined]]);
    });
  }

  async removeTree(root: string): Promise<void> {
    const paths = [...this.#files.keys()].filter((path) => `${path}/`.startsWith(`${root}/`));
    for (const path of paths) await this.remove(path);
  }

  rename(from: string, to: string): Promise<void> {
    return this.#change(`rename ${from}`, () => {
      this.freeBytes += this.#files.get(to)?.writtenBytes ?? 0;
      const inside = [...this.#files.keys()].filter((path) => path.startsWith(`${from}/`));
      this.#relink(
        (inside.length > 0 ? inside : [from]).flatMap((path): Relinking => [
          [to + path.slice(from.length), this.#fileAt(path)],
          [path, undefined],
        ]),
      );
    });
  }

  syncDirectory(directory: string): Promise<void> {
    return this.#change(`sync ${directory}`, () => {
      const isInside = (relinking: Relinking) => dirname(relinking[0]![0]) === directory;
      for (const relinking of this.#unsyncedLinks.filter(isInside)) relink(this.#durableFiles, relinking);
      this.#unsyncedLinks = this.#unsyncedLinks.filter((relinking) => !isInside(relinking));
    });
  }

  space() {
    return this.#later(() => ({ freeBytes: Math.max(0, this.freeBytes), totalBytes: this.#totalBytes }));
  }

  async tryLock() {
    return async () => {};
  }

  #handleOf(file: Inode, path: string): DiskFile {
    let isOpen = true;
    const opened = (): Inode => {
      if (!isOpen) throw errno('EBADF', path);
      return file;
    };
    this.openFiles++;
    return {
      size: () => this.#later(() => opened().cached.size),
      read: (target, at) => this.#later(() => opened().cached.bytes.subarray(at).copy(target)),
      write: (bytes, at) =>
        this.#change(
          `write ${path}`,
          () => {
            const fitting = bytes.subarray(
              0,
              Math.max(0, file.writtenBytes + Math.max(0, this.freeBytes) - at),
            );
            this.#write(opened(), fitting, at);
            if (fitting.length < bytes.length) throw errno('ENOSPC', INJECTED);
          },
          () => this.#write(file, bytes.subarray(0, world.random.integer(0, bytes.length)), at),
        ),
      resize: (size) =>
        this.#change(`resize ${path}`, () => {
          opened().change({ size });
          this.freeBytes += Math.max(0, file.writtenBytes - size);
          file.writtenBytes = Math.min(file.writtenBytes, size);
        }),
      sync: () =>
        this.#change(
          `sync ${path}`,
          () => {
            for (const change of opened().unsynced.splice(0)) file.durable.apply(change);
            file.durable.apply({ size: file.cached.size });
          },
          // As on Linux, the pages that failed stay readable, and no later sync writes them.
          () => file.persistSome(),
        ),
      close: async () => {
        if (isOpen) this.openFiles--;
        isOpen = false;
      },
    };
  }

  #write(file: Inode, bytes: Buffer, at: number): void {
    if (bytes.length === 0) return;
    const addedBytes = Math.max(0, at + bytes.length - file.writtenBytes);
    file.writtenBytes += addedBytes;
    this.freeBytes -= addedBytes;
    file.change({ at, bytes: Buffer.from(bytes) });
  }

  #usedBytes(): number {
    return [...this.#files.values()].reduce((sum, { writtenBytes }) => sum + writtenBytes, 0);
  }

  #fileAt(path: string): Inode {
    const file = this.#files.get(path);
    if (!file) throw errno('ENOENT', path);
    return file;
  }

  #relink(relinking: Relinking): void {
    relink(this.#files, relinking);
    this.#unsyncedLinks.push(relinking);
  }

  #change<T>(operation: string, change: () => T, failPartway?: () => void): Promise<T> {
    return this.#later(() => {
      if (world.isTracing) world.trace(`  disk: ${operation}`);
      try {
        this.beforeChange?.(operation);
      } catch (error) {
        failPartway?.();
        throw error;
      }
      return world.current.isAlive ? change() : (undefined as T);
    });
  }

  #later<T>(operate: () => T): Promise<T> {
    return new Promise((resolve, reject) => {
      world.current.after(world.random.duration(this.latencyMs), () => {
        try {
          const result = operate();
          if (world.current.isAlive) resolve(result);
        } catch (error) {
          reject(error as Error);
        }
      });
    });
  }
}

export function errno(code: string, detail: string): Error {
  return Object.assign(new Error(`${code}: ${detail}`), { code });
}

function relink(files: Map<string, Inode>, relinking: Relinking): void {
  for (const [path, file] of relinking) {
    if (file) files.set(path, file);
    else files.delete(path);
  }
}

function* sectorsOf(at: number, bytes: Buffer): Generator<Change> {
  for (let start = 0; start < bytes.length;) {
    const end = start + SECTOR_BYTES - ((at + start) % SECTOR_BYTES);
    yield { at: at + start, bytes: bytes.subarray(start, end) };
    start = end;
  }
}
