import { setTimeout as sleep } from 'node:timers/promises';
import { ensureSecret } from '../../../jetstream/cluster-secret.ts';
import { joinShard } from '../../../jetstream/join.ts';
import { Nats } from '../../../jetstream/nats.ts';
import { Registry } from '../../../jetstream/registry.ts';
import { checkSync } from '../../../jetstream/sync-check.ts';
import { hasCode } from '../../../model/errors.ts';
import type { Store } from '../../../store/store.ts';
import { replayState } from '../../shard/shard.ts';
import type { NodeParts, RunningNode, UndoSteps } from '../node.ts';
import { ClusterNode } from './cluster-node.ts';

/** NATS servers that started with this broker need a few seconds to elect their leaders. */
const ELECTIONS_MS = 30_000;
const RETRY_MS = 250;
const GOODBYE_MS = 500;

/** The only way into the code that loads NATS. */
export async function openClusterNode(parts: NodeParts, undoSteps: UndoSteps): Promise<RunningNode> {
  const { disk, dataDir, settings, logger, clock } = parts;
  const nats = await Nats.connect({ ...settings, nats: settings.nats! });
  undoSteps.push(async () => {
    await Promise.race([nats.connection.flush().catch(() => {}), sleep(GOODBYE_MS, 0, { ref: false })]);
    await nats.connection.close();
  });

  const registry = await patiently(() => Registry.open(nats));
  if (!settings.natsAssumeSync) await patiently(() => checkSync(nats, registry, settings, logger));
  const checkLog = (store: Store): Promise<unknown> => replayState(store, clock, settings);
  const options = { ...settings, disk, dataDir, reporter: logger, checkLog };
  const joined = await patiently(() => joinShard(nats, registry, options));
  undoSteps.push(joined.folder.close);
  await patiently(() => ensureSecret(registry));

  const node = new ClusterNode({ ...parts, ...joined, nats, registry });
  undoSteps.push(() => node.close());
  return node;
}

async function patiently<T>(attempt: () => Promise<T>): Promise<T> {
  const deadlineMs = performance.now() + ELECTIONS_MS;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (!hasCode(error, 'UNAVAILABLE') || performance.now() > deadlineMs) throw error;
      await sleep(RETRY_MS);
    }
  }
}
