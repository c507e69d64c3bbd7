// The least that a durable broker in Node can do: append what arrives, sync, and say how many bytes are safe.
// It treats the disk as ordermq does: written through, and for a lone sender zeroed ahead and on this thread.
import { constants, writeSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { createServer } from 'node:net';

const SMALL_BYTES = 4096;
const ZEROS = Buffer.alloc(262_144);

const file = await open(process.argv[2], constants.O_WRONLY | constants.O_CREAT | constants.O_DSYNC);
let position = 0;
let zeroedTo = 0;

async function write(chunks) {
  const [first] = chunks;
  if (chunks.length > 1 || first.length > SMALL_BYTES)
    return (await file.writev(chunks, position)).bytesWritten;
  if (position + first.length > zeroedTo)
    zeroedTo = position + writeSync(file.fd, ZEROS, 0, ZEROS.length, position);
  return writeSync(file.fd, first, 0, first.length, position);
}

const server = createServer({ noDelay: true }, (socket) => {
  const chunks = [];
  let isWriting = false;
  socket.on('error', () => {});
  socket.on('data', async (chunk) => {
    chunks.push(chunk);
    if (isWriting) return;
    isWriting = true;
    while (chunks.length > 0) {
      const writtenBytes = await write(chunks.splice(0));
      position += writtenBytes;
      socket.write(`${writtenBytes}\n`);
    }
    isWriting = false;
  });
});
server.listen(0, '127.0.0.1', () => console.log(`port ${server.address().port}`));
