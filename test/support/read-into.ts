/** Delivers bytes as a socket with the `onread` option does. */
export function readInto({ buffer, callback }: any, chunk: Buffer): void {
  for (let at = 0; at < chunk.length;) {
    const target = buffer();
    const readBytes = chunk.copy(target, 0, at);
    if (readBytes === 0) throw new Error('There is no room to read into');
    at += readBytes;
    callback(readBytes, target);
  }
}
