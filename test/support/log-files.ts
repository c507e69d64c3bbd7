import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Producer } from '../../src/index.ts';

/** The paths of the log's files with this ending, in log order. */
export function logFiles(dataDir: string, ending: '.log' | '.index' | ''): string[] {
  const directory = join(dataDir, 'log');
  return readdirSync(directory)
    .filter((name) => name.endsWith(ending))
    .sort()
    .map((name) => join(directory, name));
}

export function logBytes(dataDir: string): number {
  return logFiles(dataDir, '').reduce(
    (sum, path) => sum + (statSync(path, { throwIfNoEntry: false })?.size ?? 0),
    0,
  );
}

export function flipBit(path: string, at: number): void {
  const bytes = readFileSync(path);
  bytes[at]! ^= 0x10;
  writeFileSync(path, bytes);
}

/** Damages the body of the message with this name, and returns its file. */
export function damage(dataDir: string, name: string): string {
  const body = name.padEnd(100);
  const path = logFiles(dataDir, '.log').find((candidate) => readFileSync(candidate).includes(body))!;
  flipBit(path, readFileSync(path).indexOf(body) + 50);
  return path;
}

/** Sends messages such as A1 under their letters as key, padded to 1 KiB, in batches that fill segments evenly. */
export async function sendPadded(producer: Producer, names: string[], topic = 'orders'): Promise<void> {
  for (let first = 0; first < names.length; first += 8) {
    const batch = names.slice(first, first + 8);
    await Promise.all(
      batch.map((name) => producer.send({ topic, key: name.replace(/\d+$/, ''), body: name.padEnd(1024) })),
    );
  }
}
