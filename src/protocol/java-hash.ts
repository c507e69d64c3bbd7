/** Java's `String.hashCode`. */
export function javaHash(text: string): number {
  let hash = 0;
  for (let index = 0; index < text.length; index++) hash = (Math.imul(hash, 31) + text.charCodeAt(index)) | 0;
  return hash;
}

/** The queue that Java's `SelectMessageQueueByHash` picks for a string. */
export function queueIndexOf(key: string, queueCount: number): number {
  return Math.abs(javaHash(key) % queueCount);
}
