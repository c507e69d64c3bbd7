import { onTestFinished, vi } from 'vitest';
import { Forwarder } from '../../../../src/server/forwarding/forwarder.ts';
import { FORWARDING_LIMITS } from '../../../../src/server/forwarding/limits.ts';
import { ClusterNode } from '../../../../src/server/node/cluster/cluster-node.ts';
import { Access, FULL_ACCESS } from '../../../../src/server/security/access.ts';
import { loadTls } from '../../../../src/server/security/tls.ts';
import { RunningClock } from '../../../../src/server/shard/running-clock.ts';
import { testCluster } from './rig.ts';

export const CLIENT = { host: '192.0.2.7', port: 4711 };
export const FRONT = { host: '192.0.2.1', port: 9876 };

/** A cluster whose brokers also give their nodes, so that a test can stand where a front end does. */
export async function clusterOfNodes(shared = {}) {
  const cluster = await testCluster(shared);
  const start = vi.spyOn(ClusterNode.prototype, 'start');
  onTestFinished(() => start.mockRestore());

  const broker = async (options = {}) => {
    const started = await cluster.broker(options);
    const node = start.mock.contexts.at(-1) as ClusterNode;
    const tls = await loadTls(node.settings);
    const forwarder = (limits = {}) => {
      const made = new Forwarder({
        node,
        tls,
        clock: new RunningClock(),
        limits: { ...FORWARDING_LIMITS, ...limits },
      });
      onTestFinished(() => made.close());
      return made;
    };
    return { ...started, node, forwarder, caller: (account?) => callerOf(forwarder(), account) };
  };
  return { ...cluster, broker };
}

/** Its `call` takes any name, and gives the answer or the error. */
export function callerOf(forwarder: Forwarder, account?) {
  const notices: object[] = [];
  const caller = forwarder.open({
    address: CLIENT,
    brokerAddress: FRONT,
    access: account ? new Access(account) : FULL_ACCESS,
    onNotice: (notice, body) => notices.push({ ...notice, body: String(body) }) > 0,
  });
  const call = (shard, name, request = {}, body?, options?): Promise<any> =>
    caller.atShard(shard, name, request, body, options).catch((error) => error);
  return { call, notices, close: () => caller.close() };
}
