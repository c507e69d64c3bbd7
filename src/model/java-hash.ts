/** Java's `String.hashCode`. */
export function javaHash(text: string): number {
  let hash = 0;
  for (let index = 0; index < text.length; index++) hash = (Math.imul(hash, 31) + text.charCodeAt(index)) | 0;
  return hash;
}

/** The same for text that is still bytes, or nothing unless they are ASCII. */
export function asciiHash(bytes: Buffer, start: number, end: number): number | undefined {
  let hash = 0;
  let bits = 0;
  for (let at = start; at < end; at++) {
    hash = (Math.imul(hash, 31) + bytes[at]!) | 0;
    bits |= bytes[at]!;
  }
  return bits < 0x80 ? hash : undefined;
}

/** The queue that Java's `SelectMessageQueueByHash` picks for a string. */
export function queueIndexOf(key: string, queueCount: number): number {
  return Math.abs(javaHash(key) % queueCount);
}
