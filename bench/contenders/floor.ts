import { mkdtemp, rm } from 'node:fs/promises';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { Child } from '../../test/support/child.ts';
import { OUTSTANDING } from '../support/ordermq.ts';

const MESSAGE_BYTES = 1024;

/** Durable appends with no headers, checksums, indexes or promises. */
export async function floorContender() {
  const directory = await mkdtemp(join(tmpdir(), 'ordermq-floor-'));
  const script = fileURLToPath(new URL('floor-server.js', import.meta.url));
  const server = new Child(process.execPath, [script, join(directory, 'log')]);
  const port = Number((await server.waitForLine(/^port /)).split(' ')[1]);
  return {
    batched: () => append(port, 300_032, 64, OUTSTANDING),
    oneAtATime: () => append(port, 3000, 1, 1),
    async [Symbol.asyncDispose]() {
      await server.kill();
      await rm(directory, { recursive: true });
    },
  };
}

async function append(
  port: number,
  count: number,
  perWrite: number,
  outstandingMax: number,
): Promise<number> {
  const socket = connect({ port, host: '127.0.0.1', noDelay: true });
  const batch = Buffer.alloc(perWrite * MESSAGE_BYTES, 'floor');
  const startedAtMs = performance.now();
  let [sent, durable] = [0, 0];
  const fill = () => {
    for (; sent < count && sent + perWrite <= durable + outstandingMax; sent += perWrite) socket.write(batch);
  };
  fill();
  for await (const line of createInterface(socket)) {
    durable += Number(line) / MESSAGE_BYTES;
    if (durable >= count) break;
    fill();
  }
  socket.destroy();
  return (1000 * count) / (performance.now() - startedAtMs);
}
