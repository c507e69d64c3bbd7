import { fileURLToPath } from 'node:url';
import { Child, outputOf } from '../../../support/child.ts';

export const LOOPBACK_UP = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up';
const UP_AND_WAIT = `${LOOPBACK_UP} && echo up && exec cat`;
const CALLER = fileURLToPath(new URL('call-export.ts', import.meta.url));

export type NetworkNamespace = Awaited<ReturnType<typeof networkNamespace>>;

/**
 * A network that has nothing but loopback, for a server that listens on every interface, and for its clients.
 * All of its ports are free, and this process can reach none of them.
 */
export async function networkNamespace() {
  const holder = new Child('unshare', ['-rn', 'sh', '-c', UP_AND_WAIT]);
  await holder.waitForLine(/up/).catch((cause: unknown) => {
    throw new Error('These tests need Linux, "ip", and the right to "unshare -rn"', { cause });
  });
  const enter = ['--target', String(holder.pid), '--user', '--net', '--preserve-credentials'];
  const start = (command: string, args: string[], options = {}) =>
    new Child('nsenter', [...enter, command, ...args], options);

  return {
    /** As `new Child`, inside. The caller ends it. */
    start,
    /** Calls an export of a module in a new process inside. Its arguments and its result travel as JSON. */
    async call(module: URL, name: string, ...args: unknown[]) {
      const child = start(process.execPath, ['--import', 'tsx', CALLER, module.href, name]);
      child.writeLine(JSON.stringify(args));
      return JSON.parse((await outputOf(child)).split('\n').at(-1)!);
    },
    /** It lasts until all that was started in it has ended too. */
    close: () => holder.kill(),
  };
}
