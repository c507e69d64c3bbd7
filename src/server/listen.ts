import { once } from 'node:events';
import type { AddressInfo, Server } from 'node:net';
import { type Address, formatAddress } from '../model/address.ts';
import { messageOf, OrderMqError } from '../model/errors.ts';
import { hasErrno } from '../store/disk.ts';

const LOOPBACK_FOR: Readonly<Record<string, string>> = { '0.0.0.0': '127.0.0.1', '::': '::1' };

/** Resolves to a `host:port` that reaches the server from this machine. `setting` chooses another port. */
export async function listen(server: Server, address: Address, setting: string): Promise<string> {
  try {
    await once(server.listen({ ...address, backlog: 4096 }), 'listening');
  } catch (cause) {
    const isInUse = hasErrno(cause, 'EADDRINUSE');
    const problem = isInUse
      ? `another program is using the port. Stop it, or set ${setting}`
      : messageOf(cause);
    const code = isInUse ? 'ADDRESS_IN_USE' : 'INVALID_ARGUMENT';
    throw new OrderMqError(code, `Cannot listen on ${formatAddress(address)}: ${problem}`, { cause });
  }
  const { address: host, port } = server.address() as AddressInfo;
  return formatAddress({ host: LOOPBACK_FOR[host] ?? host, port });
}
