import { onTestFinished, vi } from 'vitest';
import { localDisk } from '../../../../src/store/local-disk.ts';

/** Runs `before` ahead of each write to a file that a broker in this process opens from now on. */
export function interceptWrites(before: (path: string) => unknown): void {
  const open = localDisk.open.bind(localDisk);
  const spy = vi.spyOn(localDisk, 'open').mockImplementation(async (path, mode) => {
    const file = await open(path, mode);
    const write = file.write.bind(file);
    file.write = async (...parts) => {
      await before(path);
      return write(...parts);
    };
    return file;
  });
  onTestFinished(() => spy.mockRestore());
}
