import { asciiHash } from '../model/java-hash.ts';

const TEXT_BYTES_MAX = 64;
const SLOTS = 8192;
const recent: string[] = Array.from({ length: SLOTS }, () => '');

/**
 * Decodes UTF-8 that has probably been seen before, such as a key or a field's name. Finding the string again
 * costs a fraction of a call to the native decoder.
 */
export function recurringText(bytes: Buffer, start: number, end: number): string {
  const hash = end - start <= TEXT_BYTES_MAX ? asciiHash(bytes, start, end) : undefined;
  if (hash === undefined) return bytes.toString(undefined, start, end);
  const slot = (hash ^ (hash >>> 13)) & (SLOTS - 1);
  const known = recent[slot]!;
  let at = known.length === end - start ? start : -1;
  while (at >= 0 && at < end && known.charCodeAt(at - start) === bytes[at]) at++;
  return at === end ? known : (recent[slot] = bytes.toString(undefined, start, end));
}
