// The least that a durable broker in Node can do: append what arrives, sync, and say how many bytes are safe.
import { open } from 'node:fs/promises';
import { createServer } from 'node:net';

const file = await open(process.argv[2], 'w');
await file.truncate(2 ** 32);
let position = 0;

const server = createServer({ noDelay: true }, (socket) => {
  let chunks = [];
  let isWriting = false;
  socket.on('error', () => {});
  socket.on('data', async (chunk) => {
    chunks.push(chunk);
    if (isWriting) return;
    isWriting = true;
    while (chunks.length > 0) {
      const batch = chunks;
      chunks = [];
      const { bytesWritten } = await file.writev(batch, position);
      position += bytesWritten;
      await file.datasync();
      socket.write(`${bytesWritten}\n`);
    }
    isWriting = false;
  });
});
server.listen(0, '127.0.0.1', () => console.log(`port ${server.address().port}`));
